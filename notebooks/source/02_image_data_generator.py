# %% [markdown]
# # 02 · ImageDataGenerator, and the PyDataset that replaces it
#
# For years, nearly every Keras tutorial loaded its images with `ImageDataGenerator`, so you will
# meet it in other people's code. It has a name for being slow, and a published benchmark of three
# loaders blames Python's threads. Is it slow, and is that why?
#
# **After this lesson you can**
#
# - load images with it from class folders and from a CSV, with the right labels;
# - judge a model against a baseline, and read a profile of its training;
# - say which work Python's threads can speed up, and which they cannot;
# - move old code to a `PyDataset` with workers, and show that the data is unchanged.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("02")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)
leaves = labutils.course_images("cassava", own=own_images)

# %%
import math
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

keras.utils.set_random_seed(0)
size = (lab.image_size, lab.image_size)

# %% [markdown]
# ## From folders: Date Fruit
#
# `ImageDataGenerator` is *deprecated*: it still runs, but is no longer developed. Keras 3 dropped
# it from `keras.preprocessing`, and you can reach it only through `tf.keras`.
#
# It comes in two parts. The generator holds settings, and its `flow_from_directory` returns the
# loader itself, which we call a *flow*. Each subfolder is a class, numbered in sorted order.
# `class_mode="sparse"` asks for each label as one class number, which is what our models expect.
#
# We also make a **validation split**: a fifth of the photos, which the model is tested on and never
# trains on. Only those can show whether it has learnt the classes or memorised the photos.

# %%
ImageDataGenerator = tf.keras.preprocessing.image.ImageDataGenerator

held_out = max(0.2, 1 / np.bincount(fruit.labels).max())  # a fifth, unless every class is tiny
generator = ImageDataGenerator(validation_split=held_out)
options = {"target_size": size, "batch_size": lab.batch_size, "class_mode": "sparse"}
fruit_train = generator.flow_from_directory(fruit.root, subset="training", **options)
fruit_val = generator.flow_from_directory(fruit.root, subset="validation", shuffle=False, **options)
assert not set(fruit_train.filenames) & set(fruit_val.filenames)

# %% [markdown]
# Validation gets the *first* fifth of each folder by file name, rounded down. That is no random
# sample if the names follow the day of the shoot, so keep it in mind for your own data.
#
# Before you train on any loader, look at a batch with its labels.

# %%
images, labels = fruit_train[0]
print(f"{images.shape} {images.dtype} pixels, from {images.min():.0f} to {images.max():.0f}")
fruit_classes = list(fruit_train.class_indices)
plots.samples(images, labels, fruit_classes, title=f"From folders: {fruit.description}")

# %% [markdown]
# The photos have been squeezed into squares, and the pixels still run up to 255. Many tutorials add
# `rescale=1/255` here. Our models take the pixels as they are, so we leave it out.
#
# ### A loop that never ends
#
# **Predict.** A flow holds ten images in batches of four. How many batches does
# `for batch in flow` give? We use blank images, and `islice` to stop after eight batches.

# %%
flow = ImageDataGenerator().flow(np.zeros((10, 8, 8, 3)), batch_size=4)
print("len(flow):  ", len(flow))
print("Batch sizes:", [len(batch) for batch in islice(flow, 8)])

# %% [markdown]
# After the short third batch it starts again, for ever. A plain `for` loop over a flow never ends,
# and `list(flow)` fills your memory. `fit` is safe because it does not loop over the flow: it reads
# `len(flow)`, and asks for each batch by its index, as we did with `fruit_train[0]`.
#
# ### Exercise 02.1: exactly one epoch
#
# Return a list of the batches of one epoch, so that each photo comes exactly once. It must also
# work when someone has already peeked at a batch with `next(flow)`.


# %% tags=["exercise"]
def batches_of_one_epoch(flow):
    # SOLUTION
    return [flow[index] for index in range(len(flow))]
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("02.1", batches_of_one_epoch)
# Stuck? Run labutils.hint("02.1")

# %% [markdown]
# ## Train it and profile it
#
# An accuracy means little on its own. The **majority baseline** of lesson 00 is the score of a
# "model" that ignores the image and always answers with the commonest training class. A real one
# must beat it.


# %%
def majority_baseline(train_flow, val_flow):
    commonest = np.bincount(train_flow.labels).argmax()
    return np.mean(np.equal(val_flow.labels, commonest))


# %% [markdown]
# `models.course_cnn` gives the benchmark's own CNN at the `full` scale, and lesson 01's small CNN
# at the other scales.
#
# **Predict.** Will the model spend more of its time training or waiting?

# %%
fruit_model = models.course_cnn(len(fruit_classes), lab.image_size)
fruit_run = labutils.timed_fit(
    fruit_model,
    fruit_train,
    epochs=lab.epochs,
    validation_data=fruit_val,
    profile=True,
    name="ImageDataGenerator",
)
baseline = majority_baseline(fruit_train, fruit_val)
plots.learning_curves(fruit_run, title=fruit.description, baseline=baseline)

# %% [markdown]
# Dashed lines are training and solid lines are validation. On the right, the solid line should
# climb above the dotted baseline. It may jump about, because in a small validation set each photo
# is worth several points. Now for where the time went: a **profile** sums up the trace that
# `profile=True` recorded.

# %%
print(fruit_run)
plots.profile(fruit_run, title=f"ImageDataGenerator on {fruit.description}")

# %% [markdown]
# The profile covers only the traced steps, so its wait share can differ from the printed one. Read
# its three panels in this order.
#
# 1. **Step time: is there a problem?** Each bar is one step. Blue is training and orange is waiting
#    for the batch. With camera-sized photos, expect mostly orange.
# 2. **Costliest stages: where?** This is the loader's work per step. Expect one long bar with
#    `PyFunc` in its name. TensorFlow sees only that it called Python, and cannot tell reading from
#    decoding in there.
# 3. **Timeline: why?** The pink blocks are batches being made. They may hop between threads, but no
#    two overlap: the flow loads one photo after another, however many cores you have.
#
# ## From a CSV: Cassava
#
# Cassava keeps all its photos in one folder, and their labels in a table.

# %%
table = pd.read_csv(leaves.root / "train.csv")
table.head(3)

# %% [markdown]
# `flow_from_dataframe` reads such a table. Its own `validation_split` would take the first rows,
# whatever their class, so we split the table ourselves. `leaves.split` gives a **stratified**
# split, which holds out the same share of every class.

# %%
_, held_out_leaves = leaves.split(0.2)
is_held_out = table["image_id"].isin([Path(path).name for path in held_out_leaves.paths])

table_options = {**options, "x_col": "image_id", "y_col": "label", "class_mode": "raw"}
folder, plain = leaves.root / "train_images", ImageDataGenerator()
leaf_train = plain.flow_from_dataframe(table[~is_held_out], folder, **table_options)
leaf_val = plain.flow_from_dataframe(table[is_held_out], folder, shuffle=False, **table_options)

# %% [markdown]
# `class_mode="raw"` hands over the label column as it is. (`"sparse"` insists on text labels, and
# numbers them itself.) Check that each file kept its label, and look at a batch.

# %%
label_of = dict(zip(table["image_id"], table["label"], strict=True))
for part in (leaf_train, leaf_val):
    assert [label_of[name] for name in part.filenames] == list(part.labels)

plots.samples(*leaf_train[0], leaves.class_names, title=f"From a CSV: {leaves.description}")

# %% [markdown]
# **Predict.** Six in ten Cassava photos show mosaic disease. Is 60% accuracy a good result? And
# these photos have a sixteenth of a fruit photo's pixels, or less: will the model still wait?

# %%
leaf_run = labutils.timed_fit(
    models.course_cnn(len(leaves.class_names), lab.image_size),
    leaf_train,
    epochs=lab.epochs,
    validation_data=leaf_val,
    profile=True,
    name="ImageDataGenerator",
)
baseline = majority_baseline(leaf_train, leaf_val)
plots.learning_curves(leaf_run, title=leaves.description, baseline=baseline)

# %%
print(leaf_run)
plots.profile(leaf_run, title=f"ImageDataGenerator on {leaves.description}")

# %% [markdown]
# On Cassava, 60% is what you get for learning nothing, so only the distance above the dotted line
# counts. A dashed line far above the solid one means that the model is memorising its training
# photos. Expect the real photos to be harder than the stand-in: a CNN this simple may stay on the
# baseline.
#
# Compare the two profiles. Both runs resize to the same size and train the same kind of model, so
# the difference in their steps comes from the files. A loader's cost follows the pixels that it
# *reads*, and not the pixels that it delivers.
#
# ### Exercise 02.2: the labels that moved
#
# Someone met the error that `"sparse"` gives for numeric labels, and silenced it like this:
#
# ```python
# as_text = table.assign(label=table["label"].astype(str))
# ImageDataGenerator().flow_from_dataframe(
#     as_text, folder, x_col="image_id", y_col="label", class_mode="sparse", ...
# )
# ```
#
# It worked on Cassava's five classes. On a set with twelve, the model trained just as well, but its
# predictions named the wrong classes. Why? Write a flow that keeps the table's own class numbers.
# `size` is a pair, (height, width).


# %% tags=["exercise"]
def flow_from_table(table, folder, size, batch_size):
    generator = tf.keras.preprocessing.image.ImageDataGenerator()
    # SOLUTION
    return generator.flow_from_dataframe(
        table,
        folder,
        x_col="image_id",
        y_col="label",
        class_mode="raw",
        target_size=size,
        batch_size=batch_size,
    )
    # BLANK
    # return generator.flow_from_dataframe(labutils.todo())
    # END


# %% tags=["check"]
labutils.check("02.2", flow_from_table)
# Stuck? Run labutils.hint("02.2")

# %% [markdown] tags=["solution"]
# `"sparse"` sorts the labels as text and numbers them in that order: "0", "1", "10", "11", "2" and
# so on. Class 10 became 2, and class 2 became 4. It also renumbers a table that lacks a class,
# which a small validation table easily does. `"raw"` has neither fault.

# %% [markdown]
# ## Can threads help?
#
# The flow loads one photo at a time, so the obvious cure is to load several at once. Older answers
# tell you to pass `workers` to `fit`.

# %%
try:
    fruit_model.fit(fruit_train, workers=4)
except TypeError as error:
    print("TypeError:", error)

# %% [markdown]
# Keras 3 took that argument from `fit` and gave it to the loader. Before we follow it there, is it
# worth it? Standard Python has a **global interpreter lock**, the **GIL**: only the thread that
# holds it may run Python code. That is why you often read that Python's threads cannot speed
# anything up. But a library written in C may let go of the lock while it works.
#
# Here are two jobs. One is a pure Python loop. The other loads a photo just as the flow does, with
# the imaging library Pillow.


# %%
def python_loop(_):
    return sum(number * number for number in range(500_000))


def load_photo(path):
    return np.asarray(keras.utils.load_img(path, target_size=size), "float32")


def seconds_for(job, threads):
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, [fruit.paths[-1]] * 12))
    return time.perf_counter() - start


# %% [markdown]
# **Predict.** Each job runs twelve times on one thread, and then twelve times shared between
# several. Which gets faster: neither, one or both?

# %%
workers = min(max(labutils.machine_report().cores, 2), 4)
speed_ups = {}
for name, job in {"pure Python loop": python_loop, "loading with Pillow": load_photo}.items():
    tries = range(lab.pick(smoke=1, quick=3, full=3))
    speed_ups[name] = np.median([seconds_for(job, 1) / seconds_for(job, workers) for _ in tries])
title = f"{workers} threads against one: {fruit.description}"
plots.bars(speed_ups, "times as fast (1 means no gain)", title)

# %% [markdown]
# Expect the loop to stay near 1: its threads only take turns with the lock. Pillow releases the
# lock while it decodes, so its bar can approach the number of threads, if each has a free core. (If
# neither bar passes 1 by much, your photos are small or your cores are busy. Two cloud "cores" are
# often two halves of one.)
#
# So for large photos the GIL is not what holds the flow back. It simply **uses one thread**. The
# lock matters when a loader spends its time in Python itself, as with tiny images or a loop over
# pixels.
#
# ## Moving to PyDataset
#
# `keras.utils.PyDataset` is the supported way to write a loader in Python. (`Sequence` is its old
# name.) You say how many batches there are and how to make batch number `index`. Keras then calls
# that from as many threads as you ask for with `workers`, and queues the results.


# %%
class Photos(keras.utils.PyDataset):
    def __init__(self, paths, labels, shuffle, **kwargs):
        super().__init__(**kwargs)  # this is where workers= goes
        self.paths, self.labels = np.asarray(paths), np.asarray(labels)
        self.shuffle, self.order = shuffle, np.arange(len(paths))
        self.on_epoch_end()  # so that the first epoch is shuffled too

    def __len__(self):  # in batches, the short last one included
        return math.ceil(len(self.paths) / lab.batch_size)

    def __getitem__(self, index):
        chosen = self.order[index * lab.batch_size : (index + 1) * lab.batch_size]
        return np.stack([load_photo(path) for path in self.paths[chosen]]), self.labels[chosen]

    def on_epoch_end(self):
        if self.shuffle:
            np.random.shuffle(self.order)


# %% [markdown]
# Two details matter. Several threads run `__getitem__` at once, so it must go by `index` and keep
# no "current position". And `fit` shuffles only the order of the *batches*. Without `on_epoch_end`,
# the same photos would share a batch for ever, and our files are sorted by class.
#
# A migration must not change the data. Take a few batches' worth of photos, give them to the old
# loader and the new, and compare.

# %%
every_photo = pd.DataFrame({"image_id": fruit.paths, "label": fruit.labels})
few = every_photo.sample(min(4 * lab.batch_size, len(fruit)), random_state=0)
old = plain.flow_from_dataframe(few, shuffle=False, **table_options)
new = Photos(few["image_id"], few["label"], shuffle=False, workers=workers)

assert len(old) == len(new)
for index in range(len(old)):
    assert all(map(np.array_equal, old[index], new[index]))
print(f"All {len(new)} batches have the same pixels and labels.")

# %% [markdown]
# Now time them. `labutils.race` reads whole epochs from each loader with no model, which is run 1
# of lesson 01. The loaders take turns, so that a busy moment cannot fall on just one of them.
#
# In Keras 3 a flow is itself a `PyDataset`, so we can also set `workers` on the old loader.
#
# **Predict.** What makes the difference: the new class, or the workers?

# %%
old_with_workers = plain.flow_from_dataframe(few, shuffle=False, **table_options)
old_with_workers.workers = workers
entrants = {
    "ImageDataGenerator": old,
    "PyDataset, 1 worker": Photos(few["image_id"], few["label"], shuffle=False),
    f"ImageDataGenerator, {workers} workers": old_with_workers,
    f"PyDataset, {workers} workers": new,
}
results = labutils.race(entrants, repeats=lab.pick(smoke=1, quick=2, full=3))
results[["images", "first_images_per_s", "later_images_per_s", "later_min", "later_max"]]

# %%
plots.race(results, title=f"Loaders alone: {fruit.description}")

# %% [markdown]
# Each row gives images per second. The first epoch stands apart, because a loader that stores
# things is slow only once. `later_images_per_s` is the median of the later epochs. `later_min` and
# `later_max`, the black whiskers, are their slowest and fastest: where two loaders' whiskers
# overlap, call it a tie.
#
# Expect two pairs. The class changes little, since both call the same Pillow code, and the workers
# make the difference. (With very small photos, they can cost more than they gain.) So
# `flow.workers = 4` is a one-line stopgap for old code. The reasons to migrate are that `PyDataset`
# is supported, and that it can load anything that Python can.
#
# Does the gain reach training? Here is the same model on the same training photos.

# %%
migrated = Photos(fruit_train.filepaths, fruit_train.labels, shuffle=True, workers=workers)
migrated_run = labutils.timed_fit(
    fruit_model, migrated, epochs=lab.epochs, name=f"PyDataset, {workers} workers"
)
plots.epoch_times(fruit_run, migrated_run, title=f"Training on {fruit.description}")

# %% [markdown]
# Compare the epochs after the first. With free cores the bars on the right are shorter, but they
# may well still be mostly orange. Workers share the decoding out and remove none of it: every epoch
# decodes every photo again.
#
# For a loader that really is held back by the GIL, `use_multiprocessing=True` runs the workers as
# separate processes, each with a lock of its own. Every batch must then be copied back, and on
# Windows and macOS a class defined in a notebook cannot be sent to them. Try threads first.
#
# ### Exercise 02.3: a PyDataset that remembers
#
# A resized photo is small, so keep it. Write a `PyDataset` which
#
# - gets each image from `load(path)`, and calls that only once per photo, however long you train;
# - gives every photo once an epoch, as (images, labels) batches;
# - mixes the photos into new batches for every epoch, including the first;
# - accepts `workers`.


# %% tags=["exercise"]
class RememberedPhotos(keras.utils.PyDataset):
    def __init__(self, paths, labels, load, batch_size, **kwargs):
        # SOLUTION
        super().__init__(**kwargs)
        self.paths, self.labels = paths, np.asarray(labels)
        self.load, self.batch_size = load, batch_size
        self.images = {}
        self.order = np.random.permutation(len(paths))
        # BLANK
        # labutils.todo()
        # END

    def __len__(self):
        # SOLUTION
        return math.ceil(len(self.paths) / self.batch_size)
        # BLANK
        # return labutils.todo()
        # END

    def __getitem__(self, index):
        # SOLUTION
        chosen = self.order[index * self.batch_size : (index + 1) * self.batch_size]
        for number in chosen:
            if number not in self.images:
                self.images[number] = self.load(self.paths[number])
        return np.stack([self.images[number] for number in chosen]), self.labels[chosen]
        # BLANK
        # return labutils.todo()
        # END

    def on_epoch_end(self):
        # SOLUTION
        np.random.shuffle(self.order)
        # BLANK
        # labutils.todo()
        # END


# %% tags=["check"]
labutils.check("02.3", RememberedPhotos)
# Stuck? Run labutils.hint("02.3")

# %% [markdown] tags=["solution"]
# It remembers *photos* and not *batches*, so each epoch can still deal them out anew. Threads can
# share the dictionary, because no photo is in two batches of one epoch. Worker processes could
# not: each would fill a copy of its own, and lose it when the epoch ends.

# %% [markdown]
# ## Before you use it on your own files
#
# The course's folders are tidy. Yours may not be, and `flow_from_directory` says nothing about
# most of these.
#
# | In your folder | What it does |
# |---|---|
# | `.webp` or `.gif` files | Skips them. |
# | `__MACOSX` or a hidden folder beside the classes | Makes it a class, which can shift the other labels. |
# | `.ipynb_checkpoints` inside a class | Loads the copies in it as extra photos. |
# | A phone photo with an EXIF tag that says which way is up | Ignores the tag, so the photo may lie on its side. |
# | 16-bit greyscale, as in many scans | Turns nearly all of it white. |
# | A damaged file | Stops in mid-epoch, with an error that does not name the file. |
#
# Always compare the "Found ... images" line with what you expect. `labutils.open_images(folder)`
# makes a second count, and its `.skipped` names each file that it left out, with the reason.
#
# ## The rule to remember
#
# **`ImageDataGenerator` is slow because it decodes one photo at a time, again in every epoch. Give
# a Python loader `workers`: threads help whenever the heavy work releases the GIL.**
#
# Next, [lesson 03](03_image_dataset_from_directory.ipynb) tries a loader that uses every core
# without being asked.

# %%
labutils.progress("02")
