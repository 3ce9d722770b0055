# %% [markdown]
# # 05 · The race and the profiler
#
# A published benchmark raced the three loaders of lessons 02 to 04 on Date Fruit, and
# `ImageDataGenerator` lost by a mile. Is it really that much slower, and what won the race?
#
# **After this lesson you can**
#
# - find what is unequal in a benchmark, and run a fair one;
# - prove that two loaders give the same pictures;
# - read a profile, in the notebook and in TensorBoard;
# - choose a loader for a job.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("05")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)

# %%
import contextlib
import importlib.util
import io
import os
import shutil
from functools import partial
from itertools import islice
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

# %% [markdown]
# The races read every photo many times, and keep the results in memory, so we limit how many take
# part. These loaders read a whole folder, so the chosen photos get a folder of their own.


# %%
def folder_of(paths):
    folder = lab.scratch()
    for name in fruit.class_names:
        (folder / name).mkdir()
    for path in paths:
        shutil.copyfile(path, folder / Path(path).relative_to(fruit.root))
    return folder


most = lab.pick(smoke=18, quick=56, full=2000)
photos = fruit.root if len(fruit) <= most else folder_of(fruit.split(most / len(fruit))[1].paths)
print(len(list(photos.glob("*/*"))), "photos take part.")

# %% [markdown]
# ## The race as it was published
#
# Here are the three entrants, with the benchmark's settings. Each is a function, so that we can
# build a new loader, with an empty cache, whenever we need one. "The generator" is short for
# `ImageDataGenerator`. Read them as a referee would.

# %%
size, AUTOTUNE = lab.image_size, tf.data.AUTOTUNE
shared = {"batch_size": lab.batch_size, "interpolation": "nearest"}


def generator(root):
    maker = tf.keras.preprocessing.image.ImageDataGenerator()
    with contextlib.redirect_stdout(io.StringIO()):  # it announces every folder that it opens
        return maker.flow_from_directory(root, (size, size), class_mode="sparse", **shared)


def from_directory(root):
    return keras.utils.image_dataset_from_directory(
        root, image_size=(size, size), verbose=False, **shared
    )


# %%
def by_hand(root, method="bilinear", calls=AUTOTUNE):
    def load(path):
        label = tf.argmax(tf.strings.split(path, os.sep)[-2] == fruit.class_names)
        image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
        return tf.image.resize(image, (size, size), method), label

    return tf.data.Dataset.list_files(str(root / "*/*")).map(load, num_parallel_calls=calls)


def tuned_by_hand(root):
    images = by_hand(root).shuffle(8 * lab.batch_size).cache()
    return images.batch(lab.batch_size, num_parallel_calls=AUTOTUNE).prefetch(AUTOTUNE)


# %%
published = {
    "ImageDataGenerator": generator,
    "image_dataset_from_directory": lambda root: from_directory(root).cache().prefetch(AUTOTUNE),
    "tf.data": tuned_by_hand,
}

# %% [markdown]
# Our one change is `expand_animations=False` in place of the `set_shape` trap of lesson 04, which
# alters no pixel here. The benchmark trained a new model with each loader and compared the epochs.
# So do we.
#
# **Predict.** Will the gap be wider in the first epoch, or in the later ones?


# %%
def train_with_each(loaders, profile=False):
    runs = {}
    for name, build in loaders.items():
        model = models.course_cnn(len(fruit.class_names), size)
        runs[name] = labutils.timed_fit(model, build(photos), lab.epochs, profile, name=name)
    return runs


published_runs = train_with_each(published, profile=True)
plots.epoch_times(*published_runs.values(), title=f"As published: {fruit.description}")

# %% [markdown]
# With camera-sized photos, expect the published result: the generator waits in every epoch, and the
# other two loaders' bars all but vanish after the first. A large model on a CPU can hide the
# difference, so we also race the loaders with no model at all.


# %%
def race(loaders, repeats):
    entrants = {name: partial(build, photos) for name, build in loaders.items()}
    return labutils.race(entrants, repeats)


published_race = race(published, repeats=lab.pick(smoke=1, quick=2, full=1))
plots.race(published_race, f"As published, no model: {fruit.description}")

# %% [markdown]
# Mind the axis: if it is logarithmic, each gridline is ten times the one before. The two winners
# leap ahead only in later epochs. In the first, when everybody has to decode, the race is far
# closer. Which of the two matters more depends on how long you train.
#
# ### Exercise 05.1: what a whole run costs
#
# A race gives two rates, in images per second: one for the first epoch, and one for each later
# epoch. Work out the seconds that a loader needs for `epochs` passes over `images` images.


# %% tags=["exercise"]
def loading_seconds(images, first_rate, later_rate, epochs):
    # SOLUTION
    return images / first_rate + (epochs - 1) * images / later_rate
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("05.1", loading_seconds)
# Stuck? Run labutils.hint("05.1")

# %% [markdown]
# ## Did they do the same job?
#
# A race is **fair** when the entrants differ only in the thing that you are comparing. Look at the
# code again, and you will find three other differences.
#
# | Entrant | Cache | Interpolation | Pixels |
# |---|---|---|---|
# | `ImageDataGenerator` | none | nearest | `float32` |
# | `image_dataset_from_directory` | in memory | nearest | `uint8` |
# | `tf.data` | in memory | bilinear | `float32` |
#
# The last column is nowhere in the code: as lesson 03 showed, TensorFlow's nearest resize keeps the
# decoder's `uint8`. Such things are easier to find by comparing outputs. We give each loader a
# folder with one photo of each class, and sort what comes out by label, which undoes the shuffling.

# %%
firsts = np.unique(fruit.labels, return_index=True)[1]
one_of_each = folder_of(np.take(fruit.paths, firsts))


def pictures(loader):
    images, labels = map(np.concatenate, zip(*islice(loader, len(loader)), strict=True))
    assert sorted(labels) == sorted(set(fruit.labels))
    return images[np.argsort(labels)]


reference = pictures(generator(one_of_each))


# %%
def compare(loaders):
    rows, gaps = {}, {}
    for name, build in loaders.items():
        images = pictures(build(one_of_each))
        gaps[name] = np.abs(images.astype("float32") - reference)
        rows[name] = [str(images.dtype), round(float(gaps[name].mean()), 2), gaps[name].max()]
    return pd.DataFrame(rows.values(), list(rows), ["dtype", "mean gap", "largest gap"]), gaps


table, published_gaps = compare(published)
table

# %% [markdown]
# A gap is how far a pixel's value is from the generator's, in *levels*: black is 0 and white is
# 255. The `tf.data` entrant should stand out: it was not making the same pictures.
#
# ## A fair race
#
# We give everybody nearest interpolation, and the same finish: the same types, the same cache and
# the same prefetch. The generator has no `cache` method, but `from_generator` turns any Python
# source of batches into a dataset that has one.


# %%
def as_dataset(flow):
    signature = (tf.TensorSpec((None, size, size, 3), "float32"), tf.TensorSpec([None], "float32"))
    batches = tf.data.Dataset.from_generator(
        lambda: islice(flow, len(flow)), output_signature=signature
    )
    return batches.apply(tf.data.experimental.assert_cardinality(len(flow)))  # tells fit the length


def same_finish(batches):
    batches = batches.map(lambda x, y: (tf.cast(x, "float32"), tf.cast(y, "int32")))
    return batches.cache().prefetch(AUTOTUNE)


# %%
def fair_by_hand(root, calls=AUTOTUNE):
    return same_finish(by_hand(root, "nearest", calls).batch(lab.batch_size))


fair = {
    "ImageDataGenerator": lambda root: same_finish(as_dataset(generator(root))),
    "image_dataset_from_directory": lambda root: same_finish(from_directory(root)),
    "tf.data": fair_by_hand,
}

# %% [markdown]
# ### First the proof
#
# **Predict.** Same files, same interpolation, same type. Will every gap be 0?

# %%
table, fair_gaps = compare(fair)
assert np.array_equal(*(pictures(fair[name](one_of_each)) for name in list(fair)[1:]))
assert all(np.median(gap) <= 3 for gap in fair_gaps.values())
table

# %%
figure, panels = plt.subplots(1, 3, figsize=(8.5, 2.9))
panels[0].imshow(reference[0] / 255)
panels[0].set(title="The generator's picture", xticks=[], yticks=[])
for axes, title, gaps in [
    (panels[1], "as published", published_gaps),
    (panels[2], "fair", fair_gaps),
]:
    shown = axes.imshow(gaps["tf.data"][0].max(axis=-1), vmin=0, vmax=30, cmap="magma")
    axes.set(title=f"Gap to tf.data, {title}", xticks=[], yticks=[])
figure.colorbar(shown, label="levels out of 255", extend="max")
figure.suptitle(fruit.description, x=0.01, ha="left")
plt.show()

# %% [markdown]
# The two TensorFlow loaders now agree exactly, as the first `assert` checks. Against the generator a
# faint noise is left, and the decoders are to blame. JPEG allows a decoder some freedom in its
# rounding: the generator uses Pillow, which picks the accurate arithmetic, and TensorFlow picks the
# fast one. We can test that by asking TensorFlow to be accurate too.

# %%
jpeg = tf.io.read_file(fruit.paths[firsts[0]])
for arithmetic in ("INTEGER_FAST", "INTEGER_ACCURATE"):
    image = tf.io.decode_jpeg(jpeg, channels=3, dct_method=arithmetic)
    same = tf.image.resize(image, (size, size), "nearest").numpy() == reference[0]
    print(f"{arithmetic:>16}: {same.mean():.0%} of the values equal the generator's")

# %% [markdown]
# Expect the second line to be at or near 100%. (At some sizes a sample falls exactly between two
# pixels, and the libraries pick different neighbours.) So the loaders give the same pictures,
# within what their decoders allow. Giving them all bilinear interpolation would not have been fair,
# because Pillow's averages over a wider patch than TensorFlow's.
#
# ### Then the race
#
# The first epoch now compares the loaders, and the later ones compare their caches. We add a fourth
# entrant to test an explanation: `tf.data` held to one photo at a time, which is how the generator
# works.
#
# **Predict.** Where will the fourth entrant come in the first epoch? Who wins the later ones?

# %%
held_back = {"tf.data, one photo at a time": partial(fair_by_hand, calls=1)}
fair_race = race(fair | held_back, repeats=lab.pick(smoke=1, quick=2, full=2))
plots.race(fair_race, f"A fair race, no model: {fruit.description}")

# %%
fair_runs = train_with_each(fair)
plots.epoch_times(*fair_runs.values(), title=f"Fair training: {fruit.description}")

# %% [markdown]
# Both races and both trainings fit in one small table: how many times as fast as the generator was
# `tf.data`?


# %%
def leads(race, runs):
    loading = race.loc["tf.data"] / race.loc["ImageDataGenerator"]
    training = runs["tf.data"].images_per_second / runs["ImageDataGenerator"].images_per_second
    return [loading["first_images_per_s"], loading["later_images_per_s"], training]


pd.DataFrame(
    {"as published": leads(published_race, published_runs), "fair": leads(fair_race, fair_runs)},
    index=["loading, first epoch", "loading, later epochs", "training, later epochs"],
).round(1)

# %% [markdown]
# With camera-sized photos, the published gap comes apart into three pieces.
#
# - **The cache made nearly all of it.** The benchmark compared reading from memory with decoding
#   JPEGs. Give the generator the same cache, and its later epochs run the very same code as the
#   others', so the table's last two rows fall to about 1. What is left there is noise: those epochs
#   are over in an instant.
# - **Parallel loading is a real lead.** In the first epoch `tf.data` decodes on every core. The gap
#   between the fourth entrant and the third shows what that is worth. It grows with your cores, and
#   it is what counts when the data is too large to cache.
# - **The cost of one photo is the rest.** The fourth entrant and the generator both load one at a
#   time, so any gap between them is TensorFlow's loading code against Pillow's.
#
# Expect the first row to be much the same in both columns, since decoding dwarfs interpolation and
# type. With small photos, or a large model on a CPU, all the leads shrink.
#
# One warning: every cached entrant here replays the same batches in every epoch. That is harmless
# in a race and bad for training, and [lesson 06](06_order_matters.ipynb) mends it.
#
# ### Exercise 05.2: referee a race
#
# A colleague's generator gives `float32` pixels from 0 to 255, resized with nearest interpolation,
# and reads the files in every epoch. They claim a huge win over it for this entrant:
#
# ```python
# def faulty_entrant(root, size, batch_size):
#     batches = keras.utils.image_dataset_from_directory(
#         root, image_size=(size, size), batch_size=batch_size, verbose=False
#     )
#     return batches.map(lambda x, y: (tf.cast(x, "uint8"), y)).cache()
# ```
#
# It is unequal in three ways. Write an entrant that does the same job as the generator.


# %% tags=["exercise"]
def fair_entrant(root, size, batch_size):
    # SOLUTION
    batches = keras.utils.image_dataset_from_directory(
        root, image_size=(size, size), batch_size=batch_size, interpolation="nearest", verbose=False
    )
    return batches.map(lambda x, y: (tf.cast(x, "float32"), y))
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("05.2", fair_entrant)
# Stuck? Run labutils.hint("05.2")

# %% [markdown]
# ## Reading the profiler
#
# A race says who is slow, and a **profile**, the summary of a trace, says why. Ask it three
# questions, in this order.
#
# 1. **Do the steps wait?** (Top left.) If they hardly do, stop: the pipeline is not your problem.
# 2. **Which stage costs most?** (Top right.) That is the one to mend.
# 3. **Are the cores busy during the wait?** (Bottom.) If few lanes are at work, load in parallel.
#    If all are full, only less work will help.
#
# The published training runs were traced in their second epoch. Try the questions on the loser.

# %%
plots.profile(published_runs["ImageDataGenerator"], f"ImageDataGenerator: {fruit.description}")

# %% [markdown]
# Expect the steps to wait. The cost is one lump of Python code (`PyFunc`), which TensorFlow's profiler cannot
# see into, and only one block is at work at any moment, even if it hops between lanes. Now
# `tf.data` with no cache, doing the same decoding.

# %%
model = models.course_cnn(len(fruit.class_names), size)
uncached = by_hand(photos).repeat().batch(lab.batch_size).take(8).prefetch(AUTOTUNE)
stalled = labutils.timed_fit(model, uncached, epochs=2, profile=True, name="tf.data, no cache")
plots.profile(stalled, f"tf.data with no cache: {fruit.description}")

# %% [markdown]
# It may wait nearly as large a share of each step, but the steps are shorter, the costly stage has
# a name, and several lanes work at once. The figure is drawn from two tables, which you can query.

# %%
stalled.profile.steps.head(4).round(1)

# %%
stalled.profile.stages.head(4).round(2)

# %% [markdown]
# `ms_per_step` adds up all threads, so a stage can cost more than the whole step takes. And `calls`
# is a count, not a cost: a cheap stage may be called as often as a costly one.
#
# **Predict.** The last profile is the published winner's. Will decoding appear in it?

# %%
plots.profile(published_runs["tf.data"], f"tf.data with a cache: {fruit.description}")

# %% [markdown]
# Expect no decoding, because a trace shows only the steps that it covers, and these came from the
# cache. Some stage still tops the list, as one always must. Read its axis, and go back to question
# 1: if the steps are almost all blue, there is nothing worth mending. A sliver of waiting always
# remains, because handing over a batch takes a moment.
#
# ### Exercise 05.3: from a profile to a verdict
#
# Write the first two questions as code. `steps` and `stages` are tables like the two above, with
# their rows in any order. Return `"model"` if less than a fifth of all the steps' time was spent
# waiting. Otherwise return the name of the costliest stage.


# %% tags=["exercise"]
def what_to_mend(steps, stages):
    # SOLUTION
    if steps["wait_ms"].sum() < 0.2 * steps["total_ms"].sum():
        return "model"
    return stages["ms_per_step"].idxmax()
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("05.3", what_to_mend)
# Stuck? Run labutils.hint("05.3")

# %% [markdown]
# ## The same traces in TensorBoard
#
# TensorBoard is TensorFlow's viewer for training logs, and its Profile tab is what you will use
# outside this course. Every `timed_fit(..., profile=True)` has left its trace in
# `lesson_files/tensorboard`, beside this notebook. Open a terminal in this notebook's folder (in
# JupyterLab: File, New, Terminal), and run
#
# ```sh
# tensorboard --logdir lesson_files/tensorboard
# ```
#
# Open the address that it prints, choose **Profile** in the menu at the top, and pick a run. Ctrl+C
# in the terminal stops it. The tab needs two packages, which `python run.py` installs; elsewhere,
# Colab included, first run `pip install tensorboard xprof`.
#
# **The tab loads its charts from the internet.** Offline they stay blank, though your traces are
# fine. The figures in this notebook need no connection.
#
# | Question | Tool in the Profile tab | Look for |
# |---|---|---|
# | Do the steps wait? | Overview Page | the input part of the step-time graph |
# | Which stage costs most? | Input Pipeline Analysis, Framework Op Stats | the operations with the most time on the host (the CPU) |
# | Are the cores busy? | Trace Viewer | what the other threads do during a long `IteratorGetNext` |
#
# On Colab, or to stay in the notebook, set the switch below to `True`. That starts a server.

# %%
open_tensorboard = False
if open_tensorboard:
    from tensorboard import notebook

    notebook.start("--logdir lesson_files/tensorboard")

# %% [markdown]
# ### Why `profile_batch` alone shows no step time
#
# Most tutorials, and the benchmark, record a trace with the `profile_batch` option of Keras's
# TensorBoard callback. The cell below does so, as the run `profile_batch_alone`. Keep such a range
# of steps inside your run: one that starts after the last step records nothing, and says nothing.

# %%
logs = Path("lesson_files/tensorboard")
if importlib.util.find_spec("tensorboard"):
    usual = keras.callbacks.TensorBoard(logs / "profile_batch_alone", profile_batch=(1, 6))
    model.fit(uncached, shuffle=False, verbose=0, callbacks=[usual])
else:
    print("TensorBoard is not installed, so this trace was left out.")

# %% [markdown]
# Open that run, and the Overview Page says "No step time measured". A trace is only a heap of
# events. The tools work out step times from **step markers**: events that carry a step number and
# the flag `_r=1`, which means "all that happens inside me is one step". Keras 3 numbers its batches
# but leaves out the flag, so the tools find no step.
#
# `timed_fit` adds the markers for you. In your own projects, use a callback like this one in place
# of `profile_batch`.


# %%
class ProfileSteps(keras.callbacks.Callback):
    def __init__(self, folder, first, last):
        super().__init__()
        self.folder, self.first, self.last, self.step = str(folder), first, last, 0

    def on_train_batch_begin(self, batch, logs=None):
        self.step += 1
        if self.step == self.first:
            tf.profiler.experimental.start(self.folder)
        self.marker = tf.profiler.experimental.Trace("train", step_num=self.step, _r=1)
        self.marker.__enter__()

    def on_train_batch_end(self, batch, logs=None):
        self.marker.__exit__(None, None, None)
        if self.step == self.last:
            tf.profiler.experimental.stop()

    def on_train_end(self, logs=None):
        if self.first <= self.step < self.last:  # the run was shorter than the range
            tf.profiler.experimental.stop()


# %%
marked = ProfileSteps(logs / "with_step_markers", first=1, last=8)
model.fit(uncached, shuffle=False, verbose=0, callbacks=[marked])
traced = {trace.relative_to(logs).parts[0] for trace in logs.rglob("*.xplane.pb")}
print("Runs to open in TensorBoard:", *sorted(traced), sep="\n  ")

# %% [markdown]
# The run `with_step_markers` has step times, and a verdict on whether training is input-bound. We
# could trace from step 1 because this model has trained before. With a new model, start later, or
# you will profile the building of its graph.
#
# ## The rule to remember
#
# **Before you believe a race, check that the entrants give the same pictures and have the same
# cache, and read the first epoch apart from the later ones.**
#
# ### Which loader, when
#
# | You have | Use | Because |
# |---|---|---|
# | A folder per class | `image_dataset_from_directory` | It is `tf.data` inside, and about as fast, in one call |
# | Labels in a table, boxes or masks, or stages of your own | `tf.data`, by hand | You control every stage |
# | Loading that must stay in Python | `PyDataset` with `workers` | It runs any library, on several batches at once |
# | Old code with `ImageDataGenerator` | Measure, and move to one of the above if it waits | It is deprecated, and by default loads one photo at a time |
# | Resized images that fit in memory | Any of them as a dataset, with `cache()` | Decoding once gains more than any choice of loader |
#
# That ends level 1. [Lesson 06](06_order_matters.ipynb) shows where in a pipeline that cache belongs.

# %%
labutils.progress("05")
