# %% [markdown]
# # 13 · Capstone: unknown pipelines, then your own
#
# So far, each lesson's title told you what was wrong. Real pipelines come with no title. Here are
# five that run without an error and look reasonable. Each is slow, wrong, or both. Can you find
# out which, and mend it?
#
# **After this lesson you can**
#
# - examine a pipeline that you have never seen, with a few counts and a stopwatch;
# - repair it, and show that the data is right and the work is less;
# - get a second opinion from `labutils.diagnose`, and know what it cannot see.
#
# **About 50 minutes.**

# %%
import labutils

lab = labutils.start_lesson("13")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
leaves = labutils.course_images("cassava", own=own_images)

# %%
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

# %% [markdown]
# ## The bench
#
# Faults of order and randomness show as well on a hundred photos as on a million, so examine a
# small sample first. Ours has up to 96 photos, shared evenly between the classes, and sorted by
# class as a folder listing would be.

# %%
table = pd.DataFrame({"path": leaves.paths, "label": leaves.labels})
sample = table.groupby("label").head(max(96 // len(leaves.class_names), 2))
sample = sample.sort_values("label", kind="stable")
paths, labels = sample["path"].tolist(), sample["label"].tolist()
BATCH_SIZE = lab.pick(smoke=4, quick=8, full=8)
print(f"{len(paths)} photos in {len(set(labels))} classes")

# %% [markdown]
# All five pipelines decode with this `load`. It notes each call, because a count of work is the
# same on every machine and a time is not.

# %%
decoded = []


def note(path):
    decoded.append(path)
    return path


def load(path, label):
    path = tf.ensure_shape(tf.numpy_function(note, [path], tf.string), [])
    image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
    return tf.image.resize(image, (64, 64)), label


# %% [markdown]
# Most faults only show when you compare one epoch with the next. `read` records an epoch, and
# `examine` sets two of them side by side. An image is known by a hash of its pixels, so an
# augmented one counts as new.


# %%
def read(dataset):
    decoded.clear()
    start = time.perf_counter()
    timed = [(time.perf_counter(), *batch) for batch in dataset.as_numpy_iterator()]
    return {
        "ms": 1000 * (timed[-1][0] - start) / len(timed),
        "decodes": len(decoded),
        "images": [[hash(image.tobytes()) for image in images] for _, images, _ in timed],
        "labels": [batch_labels.tolist() for _, _, batch_labels in timed],
        "brightest": max(images.max() for _, images, _ in timed),
    }


# %%
def examine(dataset):
    one, two = read(dataset), read(dataset)
    old_label = dict(zip(sum(one["images"], []), sum(one["labels"], []), strict=True))
    pairs = list(zip(sum(two["images"], []), sum(two["labels"], []), strict=True))
    old_batches = [set(batch) for batch in one["images"]]
    print(f"Epoch 2 has {len(pairs)} images in {len(two['images'])} batches.")
    print(f"  milliseconds a batch  {two['ms']:.1f}")
    print(f"  photos decoded        {two['decodes']}")
    print(f"  new images            {sum(image not in old_label for image, _ in pairs)}")
    print(f"  changed labels        {sum(old_label.get(i, label) != label for i, label in pairs)}")
    print(f"  batches seen before   {sum(set(batch) in old_batches for batch in two['images'])}")
    print(f"  classes in a batch    {np.mean([len(set(batch)) for batch in two['labels']]):.1f}")
    print(f"  brightest pixel       {two['brightest']:.3g}")


# %% [markdown]
# | Reading for epoch 2 | In a healthy pipeline | If not, see |
# |---|---|---|
# | milliseconds a batch | less than the model's step | lessons 01 and 09 |
# | photos decoded | 0, when the results fit in a cache | lesson 06 |
# | new images | many with augmentation, none without | lessons 06 and 09 |
# | changed labels | 0 | lesson 04 |
# | batches seen before | 0 | lesson 06 |
# | classes in a batch | about what a random handful has | lesson 06 |
# | brightest pixel | what the model expects: near 255 for ours | lesson 07 |
#
# For each pipeline: read it and **predict**, examine it, write down your diagnosis, and repair it.
# The check grades the data first, and then the work: no photo may be decoded after the first
# epoch. Only then run the second opinion.
#
# That comes from `labutils.diagnose`, which makes the same kind of observations, and also reads
# the pipeline's graph. We tell it that a step takes 3 ms, to simulate a fast accelerator.

# %%
AUTOTUNE = tf.data.AUTOTUNE
SIMULATED_STEP = 0.003  # seconds
arguments = (paths, labels, load, BATCH_SIZE)

# %% [markdown]
# ## Pipeline A
#
# *"I followed the guide: a full shuffle, parallel calls, prefetch. My GPU is still mostly idle."*


# %%
def pipeline_a(paths, labels, load, batch_size):
    files = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    return files.map(load, num_parallel_calls=AUTOTUNE).batch(batch_size).prefetch(AUTOTUNE)


examine(pipeline_a(*arguments))

# %% [markdown]
# ### Exercise 13.1: repair pipeline A
#
# Which reading is unhealthy? Mend it without spoiling any of the others. You can try your answer
# with `examine(repaired_a(*arguments))`.


# %% tags=["exercise"]
def repaired_a(paths, labels, load, batch_size):
    # SOLUTION
    files = tf.data.Dataset.from_tensor_slices((paths, labels))
    photos = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()
    return photos.shuffle(len(paths)).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("13.1", repaired_a)
# Stuck? Run labutils.hint("13.1")

# %% [markdown]
# Now the second opinion. A report opens with the verdict on speed. Findings follow, worst first,
# and last comes what it could not check.

# %%
labutils.diagnose(pipeline_a(*arguments), step_seconds=SIMULATED_STEP)

# %% [markdown]
# With very small photos it may find nothing here: it reports slow work only when that work is
# costly and the model waits for it.

# %% [markdown] tags=["solution"]
# A is right but slow: it decodes every photo in every epoch. The trap is in the repair. A `cache()`
# added after the `map` would store the shuffled order too, so the shuffle has to move behind it.

# %% [markdown]
# ## Pipeline B
#
# *"It flies. But the loss jumps about, and the augmentation does nothing against overfitting."*


# %%
def pipeline_b(paths, labels, load, batch_size):
    def flip(image, label):
        return tf.image.random_flip_left_right(image), label

    photos = tf.data.Dataset.from_tensor_slices((paths, labels)).map(load, AUTOTUNE)
    return photos.map(flip).cache().shuffle(4).batch(batch_size).prefetch(AUTOTUNE)


examine(pipeline_b(*arguments))

# %% [markdown]
# Is that number of classes in a batch high or low? A picture tells you at a glance. Each column
# below is a batch, and each colour a class.

# %%
figure, panels = plt.subplots(1, 2, figsize=(8, 2.6), sharey=True, layout="constrained")
for axes, name, build in zip(panels, "AB", (pipeline_a, pipeline_b), strict=True):
    batches = [batch for batch in read(build(*arguments))["labels"] if len(batch) == BATCH_SIZE]
    axes.imshow(np.transpose(batches), cmap="viridis", aspect="auto")
    axes.set(title=f"Pipeline {name}", xlabel="batch")
    axes.grid(False)
panels[0].set_ylabel("place in the batch")
figure.suptitle(f"Classes through one epoch: {leaves.description}")
plt.show()

# %% [markdown]
# ### Exercise 13.2: repair pipeline B
#
# Keep the random left-right flip, and keep the speed.


# %% tags=["exercise"]
def repaired_b(paths, labels, load, batch_size):
    # SOLUTION
    def flip(image, label):
        return tf.image.random_flip_left_right(image), label

    files = tf.data.Dataset.from_tensor_slices((paths, labels))
    photos = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache().shuffle(len(paths))
    return photos.map(flip).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("13.2", repaired_b)
# Stuck? Run labutils.hint("13.2")

# %%
labutils.diagnose(pipeline_b(*arguments), step_seconds=SIMULATED_STEP)

# %% [markdown] tags=["solution"]
# B is fast and wrong twice. The cache stores the first epoch's flips, so no image is ever new. And
# a buffer of 4 only swaps neighbours in a sorted list, so the model meets one class at a time.

# %% [markdown]
# ## Pipeline C
#
# *"Validation accuracy is superb. On new photos the model is far worse."*


# %%
def pipeline_c(paths, labels, load, batch_size):
    files = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    photos, held_out = files.map(load, AUTOTUNE), len(paths) // 4
    return photos.skip(held_out).batch(batch_size), photos.take(held_out).batch(batch_size)


train_c, validation_c = pipeline_c(*arguments)
examine(train_c)

# %% [markdown]
# There is no augmentation here, so where do new images come from? With two datasets there is one
# more thing to count: the images that they share.

# %%
trained_on, scored_on = (set(sum(read(part)["images"], [])) for part in (train_c, validation_c))
print(f"{len(trained_on & scored_on)} of {len(scored_on)} validation images were trained on.")

# %% [markdown]
# ### Exercise 13.3: repair pipeline C
#
# Return `train, validation`, with a quarter of the photos held out.


# %% tags=["exercise"]
def repaired_c(paths, labels, load, batch_size):
    # SOLUTION
    def photos(chosen):
        rows = (np.take(paths, chosen), np.take(labels, chosen))
        return tf.data.Dataset.from_tensor_slices(rows).map(load, tf.data.AUTOTUNE).cache()

    order, held_out = np.random.default_rng(0).permutation(len(paths)), len(paths) // 4
    train = photos(order[held_out:]).shuffle(len(paths))
    return train.batch(batch_size), photos(order[:held_out]).batch(batch_size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("13.3", repaired_c)
# Stuck? Run labutils.hint("13.3")

# %%
labutils.diagnose(train_c, validation=validation_c, step_seconds=SIMULATED_STEP)

# %% [markdown] tags=["solution"]
# C is wrong and slow. Each pass shuffles afresh before `take` and `skip` cut, so the split changes
# every time and in the end the model trains on everything. Nothing is cached either. Splitting the
# list of paths, before tf.data is involved, cannot go wrong in this way.

# %% [markdown]
# ## Pipeline D
#
# *"The model never does better than guessing, whatever learning rate I try."* The model is
# `small_cnn`, whose first layer is `Rescaling(1 / 255)`.


# %%
def pipeline_d(paths, labels, load, batch_size):
    images = tf.data.Dataset.from_tensor_slices(paths)
    images = images.map(lambda path: load(path, 0)[0] / 255, AUTOTUNE).cache()
    targets = tf.data.Dataset.from_tensor_slices(labels)
    pairs = tf.data.Dataset.zip(images.shuffle(len(paths)), targets.shuffle(len(paths)))
    return pairs.batch(batch_size).prefetch(AUTOTUNE)


examine(pipeline_d(*arguments))

# %% [markdown]
# ### Exercise 13.4: repair pipeline D
#
# Leave the model as it is.


# %% tags=["exercise"]
def repaired_d(paths, labels, load, batch_size):
    # SOLUTION
    pairs = tf.data.Dataset.from_tensor_slices((paths, labels))
    photos = pairs.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()
    return photos.shuffle(len(paths)).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("13.4", repaired_d)
# Stuck? Run labutils.hint("13.4")

# %% [markdown]
# Whether a range of pixels is right depends on the model, so this time `diagnose` gets that too.

# %%
model = models.small_cnn(len(leaves.class_names), 64)
labutils.diagnose(pipeline_d(*arguments), model, step_seconds=SIMULATED_STEP)

# %% [markdown] tags=["solution"]
# D shuffles images and labels separately, so the labels are noise. It also divides by 255 ahead of
# a model that does so again. Neither fault raises an error, and neither shows in a profile.

# %% [markdown]
# ## Pipeline E
#
# *"I cached everything and added a random sideways shift of 1 to 8 pixels. Now it is slow again."*


# %%
def shift_pixels(image, by):
    shifted = np.empty_like(image)
    for row, column, channel in np.ndindex(image.shape):
        shifted[row, column, channel] = image[row, column - int(by), channel]
    return shifted


# %%
def pipeline_e(paths, labels, load, batch_size):
    def shift(image, label):
        shifted = tf.numpy_function(shift_pixels, [image, np.random.randint(1, 9)], tf.float32)
        return tf.ensure_shape(shifted, image.shape), label

    files = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    photos = files.map(load, AUTOTUNE).cache().map(shift, AUTOTUNE)
    return photos.batch(batch_size).shuffle(len(paths)).prefetch(AUTOTUNE)


examine(pipeline_e(*arguments))

# %% [markdown]
# ### Exercise 13.5: repair pipeline E
#
# Three readings are unhealthy. Each photo should get its own shift in each epoch, and the check
# also wants no Python to run once the cache is full. `tf.roll` shifts a tensor along an axis.


# %% tags=["exercise"]
def repaired_e(paths, labels, load, batch_size):
    # SOLUTION
    def shift(image, label):
        return tf.roll(image, tf.random.uniform([], 1, 9, tf.int32), axis=1), label

    files = tf.data.Dataset.from_tensor_slices((paths, labels))
    photos = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache().shuffle(len(paths))
    return photos.map(shift).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("13.5", repaired_e)
# Stuck? Run labutils.hint("13.5")

# %% [markdown]
# A number drawn at tracing is just a constant in the finished dataset, and nothing shows that it
# was meant to vary. So pass `diagnose` a function that *builds* the dataset. It can then trace the
# pipeline several times, and see the constant change.

# %%
labutils.diagnose(lambda: pipeline_e(*arguments), step_seconds=SIMULATED_STEP)

# %% [markdown] tags=["solution"]
# In E, `np.random.randint` runs once, so every photo gets the same shift for ever. The Python loop
# costs time in every epoch. And of its two shuffles, the first is frozen by the cache and the
# second only moves whole batches.

# %% [markdown]
# ## Now your own
#
# The cells below are a template: copy them into your project. They run on the leaves as they
# stand, and on your photos if you set `own_images` at the top.
#
# **1. Split the files once, and write a function for each pipeline.** Start from `fast_dataset`
# (lesson 11), or put the code that you already have in these two functions.

# %%
train_images, validation_images = leaves.split(0.2, seed=0)


def make_train():
    return labutils.fast_dataset(train_images, lab.image_size, lab.batch_size, augment=True)


def make_validation():
    return labutils.fast_dataset(validation_images, lab.image_size, lab.batch_size, training=False)


# %% [markdown]
# **2. Look at a batch.** No tool knows whether a label is true, or whether an augmentation has
# wiped out what you want the model to see. You do.

# %%
train, validation = make_train(), make_validation()
plots.samples(*next(iter(train)), leaves.class_names, title=f"One batch: {leaves.description}")

# %% [markdown]
# **3. Diagnose, with your compiled model.** With no `step_seconds`, it times the model's real step
# on this machine, and leaves the weights as they were. Mend the first finding and run it again,
# until none is left. Read "not checked" too: a check that was not made has not been passed.

# %%
model = models.small_cnn(len(leaves.class_names), lab.image_size)  # your model here
labutils.diagnose(make_train, model, make_validation)

# %% [markdown]
# **4. Train, and confirm it.** The report is an estimate from a sample, and `fit` has the last
# word. Expect its wait share to be higher on a small set: it includes the start of each epoch, and
# without a GPU the model and the pipeline share the cores.

# %%
run = labutils.timed_fit(model, train, epochs=lab.epochs, validation_data=validation)
print(f"After the first epoch: {run.images_per_second:,.0f} images a second")
print(f"The model waits for input {run.wait_share:.0%} of the time.")

# %% [markdown]
# If the model hardly waits, you are done with the pipeline. Any more speed has to come from the
# model's side (lesson 12).
#
# ## The rule to remember
#
# **Measure, find the stage, fix it, and prove that the data is still right. A fast pipeline can be
# wrong without a single error, so always compare two epochs.**

# %%
labutils.progress("13")
