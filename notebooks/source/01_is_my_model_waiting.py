# %% [markdown]
# # 01 · Is my model waiting?
#
# Training is slow. Should you change the model, buy a GPU, or mend the code that loads the images?
# A wrong guess can cost days, and three short timings settle it.
#
# **After this lesson you can**
#
# - time the input pipeline alone, the model alone, and both together;
# - tell from those three numbers which side holds the other back;
# - say how much a faster pipeline could gain, before you write one.
#
# **About 25 minutes.**

# %%
import labutils

lab = labutils.start_lesson("01")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)

# %%
import time

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

# %% [markdown]
# ## Two jobs in every step
#
# `model.fit` repeats one **step**: fetch a batch of images, then update the weights with it. The
# code that makes the batches is the **input pipeline**, or *loader*. It reads each file,
# **decodes** it (turns compressed JPEG bytes into pixels), resizes it and stacks the results. Each
# of those is a **stage** of the pipeline.
#
# The pipeline can prepare the next batch while the model trains on this one, so the slower of the
# two sets the pace. When the model has to wait for a batch, we call that a **stall**.
#
# Here is an ordinary pipeline. Lesson 04 builds it line by line; for now, read it as "load every
# file, on all cores, in batches, and work ahead".


# %%
def load(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (lab.image_size, lab.image_size)), label


order = np.random.default_rng(0).permutation(len(fruit))[:640]  # mixed, and at most 640
files = tf.data.Dataset.from_tensor_slices(
    (np.take(fruit.paths, order), np.take(fruit.labels, order))
)
from_files = files.map(load, num_parallel_calls=tf.data.AUTOTUNE)
from_files = from_files.batch(lab.batch_size, drop_remainder=True).prefetch(tf.data.AUTOTUNE)

# %%
images, labels = next(iter(from_files))
plots.samples(images, labels, fruit.class_names, title=f"One batch: {fruit.description}")

# %% [markdown]
# ## The three runs
#
# The progress bar of `fit` shows one time per step, with both jobs mixed up in it. To part them,
# run each without the other.
#
# **Predict.** Our model is a small CNN with three convolutions. Which takes longer: training it on
# a batch, or loading that batch from camera-sized photos?
#
# ### Run 1: the pipeline alone
#
# Fetch every batch and do nothing with it. The clock stops at the last batch and not after the
# loop, because a pipeline can take a second or more to shut its threads down.


# %%
def pipeline_ms(batches):
    start = time.perf_counter()
    arrivals = [time.perf_counter() for _ in batches]
    return 1000 * (arrivals[-1] - start) / len(arrivals)


# %% [markdown]
# ### Run 2: the model alone
#
# Load one batch, keep it in memory, and train on it again and again. The model learns nothing
# useful, but it does exactly the same arithmetic, and never waits.


# %%
def same_batch_again(batches):
    return tf.data.Dataset.from_tensors(next(iter(batches))).repeat(len(batches))


# %% [markdown]
# ### Run 3: both together
#
# This is normal training. Runs 2 and 3 need the same stopwatch around each step of `fit`. It leaves
# out the first epoch, in which TensorFlow also turns your Python model into a graph of operations.
# That takes far longer than a step. And since any one timing can be unlucky, we take the median of three.


# %%
def training_ms(model, batches):
    starts, ends = [], []
    stopwatch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: starts.append(time.perf_counter()),
        on_train_batch_end=lambda step, logs: ends.append(time.perf_counter()),
    )
    model.fit(batches, epochs=4, shuffle=False, verbose=0, callbacks=[stopwatch])
    mean_of_each_epoch = np.subtract(ends, starts).reshape(4, -1).mean(axis=1)
    return 1000 * np.median(mean_of_each_epoch[1:])


# %%
def three_runs(model, batches):
    return {
        "1. pipeline alone": np.median([pipeline_ms(batches) for _ in range(3)]),
        "2. model alone": training_ms(model, same_batch_again(batches)),
        "3. both together": training_ms(model, batches),
    }


# %%
model = models.small_cnn(len(fruit.class_names), lab.image_size)
stalled = three_runs(model, from_files)
plots.bars(stalled, "milliseconds per batch", f"Loading from files: {fruit.description}")

# %% [markdown]
# Look for the bar that "both together" resembles.
#
# | Both together is close to | Training is | What helps |
# |---|---|---|
# | the pipeline alone | **input-bound**: the model waits | a faster pipeline; a faster GPU changes nothing |
# | the model alone | **model-bound**: the pipeline keeps up | a smaller model or a faster device |
# | the two added up | taking turns, or sharing the same cores | working ahead (lesson 06), or more cores |
#
# With camera-sized photos, expect the first row. Each file holds millions of pixels, and every one
# of them is decoded only for the resize to throw nearly all away. If your own photos are small,
# you may land in another row, and that is a result too.
#
# ### Exercise 01.1: the share of a step spent waiting
#
# The **wait share** is the part of a real step that the model does not need: 0 when it never
# waits, and close to 1 when it does little else. Work it out from runs 2 and 3. Timings are noisy,
# so make sure that it never comes out below 0.


# %% tags=["exercise"]
def waiting_share(model_alone, together):
    # SOLUTION
    return max(0, (together - model_alone) / together)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("01.1", waiting_share)
# Stuck? Run labutils.hint("01.1")

# %% [markdown]
# ## Measuring the wait directly
#
# From here on we use `labutils.timed_fit`. It calls the real `model.fit`, and also times how long
# each step waits for its batch. That is a second, independent way to the wait share, so the two
# should roughly agree.

# %%
slow = labutils.timed_fit(model, from_files, epochs=lab.epochs, profile=True, name="from files")
alone, together = stalled["2. model alone"], stalled["3. both together"]
print(f"Wait share, timed directly:   {slow.wait_share:.0%}")
print(f"Wait share, from three runs:  {max(0, 1 - alone / together):.0%}")
print(f"A perfect pipeline would make training at most {together / alone:.1f} times as fast.")

# %% [markdown]
# Without a GPU, the three runs tend to give the higher figure. The model shares its cores with the
# pipeline, so a step is slower while photos are being decoded. The three runs blame the pipeline
# for that, and the direct timing does not. On a GPU, `timed_fit` reports both, because a GPU works
# in the background and a stopwatch in Python is easy to fool.
#
# `profile=True` also recorded a **trace**: a log of what each thread did, and when. A *thread* is
# one line of work that can run beside others. Here is the stall itself.

# %%
plots.timeline(slow, title=f"A stall, step by step: {fruit.description}")

# %% [markdown]
# Time runs to the right. The top lane is the training loop: orange while it waits, blue while it
# trains. The lanes below are the pipeline's threads, with a block for each photo they work on. In
# a stall the lower lanes are full and the top lane is mostly orange.
#
# ## A run that does not stall
#
# The three runs told us that the pipeline is the thing to mend. The bluntest cure is to load each
# photo only once: `cache()` keeps the batches in memory during the first epoch, and replays them
# afterwards. (Replaying the very same batches has a catch, which lesson 06 deals with.)
#
# **Predict.** Which of the three bars will change?

# %%
from_memory = from_files.cache()
fed = three_runs(model, from_memory)
plots.bars(fed, "milliseconds per batch", f"Replaying from memory: {fruit.description}")

# %% [markdown]
# Mind the axis, which has changed. The model alone should be about what it was, and "both
# together" should now sit beside it: a real run that does not stall. A faster loader is worthless if it gives different data, so
# every speed-up in this course comes with a check.

# %%
for (old_images, old_labels), (new_images, new_labels) in zip(from_files, from_memory, strict=True):
    assert np.array_equal(old_images, new_images) and np.array_equal(old_labels, new_labels)
print(f"All {len(from_memory)} batches have the same pixels and labels.")

# %% [markdown]
# ### When tuning gains nothing
#
# **Predict.** `prefetch` makes a pipeline work ahead, and it is the most common advice for slow
# training. What will it gain now?

# %%
epochs = lab.pick(smoke=3, quick=30, full=3)  # short epochs are noisy, so time many
fast = labutils.timed_fit(model, from_memory, epochs, name="from memory")
tuned = labutils.timed_fit(model, from_memory.prefetch(8), epochs, name="memory + prefetch")
pd.DataFrame([run.summary for run in (slow, fast, tuned)])[
    ["step_ms", "images_per_s", "wait_share"]
]

# %% [markdown]
# Compare the last two rows: expect no more than noise between them. The little waiting that is left
# is the handing over of a ready batch, which shows only because these steps are so short. There was
# hardly anything to win, and this is why we measure first.
#
# ### Exercise 01.2: really take the pipeline out
#
# Someone wrote run 2 as `dataset.take(1).repeat(steps)`. Their "model alone" came out as slow as
# real training, so they blamed the model. What did they really time? Write a version that gives
# the first batch `steps` times. The check counts how many photos get decoded.


# %% tags=["exercise"]
def one_batch_repeated(dataset, steps):
    # SOLUTION
    return dataset.take(1).cache().repeat(steps)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("01.2", one_batch_repeated)
# Stuck? Run labutils.hint("01.2")

# %% [markdown] tags=["solution"]
# `repeat` stores nothing: it starts the pipeline before it again, so the first batch was decoded
# anew for every step. `cache()` in between keeps it.

# %% [markdown]
# ## A faster device brings the stall back
#
# No pipeline is fast or slow in itself, only fast enough for a given model on a given device. A
# large model on a CPU takes so long over a step that almost any loader keeps up. Move it to a GPU,
# and the same loader may starve it.
#
# We can show that without a GPU. GPUs and their like are called *accelerators*. A **simulated
# accelerator** sleeps through each step, which leaves the cores free as a GPU would. We give it
# steps from twice the pipeline's time for a batch down to an eighth of it.
#
# **Predict.** Each model below is twice as fast as the one before. Is training?

# %%
batch_seconds = stalled["1. pipeline alone"] / 1000
rates = {}
for speed in (1, 2, 4, 8, 16):
    paced = models.simulated_accelerator(step_seconds=2 * batch_seconds / speed)
    run = labutils.timed_fit(paced, from_files.take(lab.pick(smoke=4, quick=10, full=20)), epochs=2)
    rates[f"device {speed}× as fast: {run.wait_share:.0%} waiting"] = run.images_per_second
plots.bars(rates, "images per second", f"Simulated steps, real loading: {fruit.description}")

# %% [markdown]
# The rate climbs until the step is about as short as the pipeline's time for a batch, and then it
# levels off, give or take noise. Past that point a faster device only waits more. Even the slowest one waits a little,
# for the first batch of each epoch, which nothing could prepare ahead.
#
# ### Exercise 01.3: a stopwatch that does not lie
#
# `pipeline_ms` reads a whole epoch, which is no good for a huge or endless dataset. It also counts
# the first batch, which pays for starting up. Write a better one, which
#
# - leaves out the first batch;
# - then times `count` batches, or as many as are left;
# - leaves out the shutdown after the last batch.
#
# Read the time with `clock()`. The check passes a clock of its own, so that it need not wait.


# %% tags=["exercise"]
def seconds_per_batch(loader, count, clock=time.perf_counter):
    # SOLUTION
    arrivals = []
    for _ in loader:
        arrivals.append(clock())
        if len(arrivals) > count:
            break
    return (arrivals[-1] - arrivals[0]) / (len(arrivals) - 1)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("01.3", seconds_per_batch)
# Stuck? Run labutils.hint("01.3")

# %% [markdown]
# ## The rule to remember
#
# **Time the pipeline alone, the model alone, and both together. Mend the side that "both together"
# resembles, and leave the other alone.**
#
# Next, [lesson 02](02_image_data_generator.ipynb) puts the first of three loaders to this test.

# %%
labutils.progress("01")
