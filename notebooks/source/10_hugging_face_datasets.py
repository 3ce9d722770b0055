# %% [markdown]
# # 10 · From Hugging Face Datasets
#
# A forum question: after moving an image classifier to Hugging Face's `datasets` library, each
# epoch took over half a minute. Saving the pipeline to disk with tf.data and loading it straight
# back cut that to about a second. Why, and is there a better way?
#
# The logs held a second surprise, which the question does not mention. The slow run ended at 98%
# validation accuracy and the fast one at 9%, which with ten classes is guessing.
#
# **After this lesson you can**
#
# - get images from a Hugging Face dataset into `model.fit`, and say what each route costs;
# - find two bugs that raise no error, and say what saving a pipeline freezes;
# - build the route that is both small on disk and fast.
#
# **About 40 minutes.** Nothing is downloaded, and you need no account.

# %%
import labutils

lab = labutils.start_lesson("10")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
leaves = labutils.course_images("cassava", own=own_images)

# %%
import os

os.environ["HF_HUB_OFFLINE"] = "1"  # leave these two out when you load a set from the Hub
os.environ["HF_DATASETS_CACHE"] = str(lab.scratch())

import io
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

datasets.disable_progress_bars()
size = lab.pick(smoke=32, quick=96, full=224)

# %% [markdown]
# ## A table of photos
#
# A Hugging Face `Dataset` is not a `tf.data.Dataset`. It is a table, kept on disk in a format
# called **Arrow** and read a few rows at a time. Each column has a type, called its **feature**.
# The `Image` feature stores the bytes of a photo's file, and decodes them with Pillow whenever you
# read the row. A `DatasetDict` holds a table for each **split**, such as `train` and `test`.
#
# `datasets.load_dataset(name)` would fetch such a set from the Hub, Hugging Face's online
# collection. We build one from our leaves, with an `id` column so that we can follow each photo.
# About a thousand photos are enough, because we shall store them in several ways.


# %%
def as_table(images, first_id):
    ids = list(range(first_id, first_id + len(images)))
    columns = {"id": ids, "image": images.paths, "label": images.labels}
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())


sample = leaves if len(leaves) <= 1200 else leaves.split(1000 / len(leaves))[1]
train, test = sample.split(0.25)
folder = str(lab.scratch())
tables = {"train": as_table(train, 0), "test": as_table(test, len(train))}
datasets.DatasetDict(tables).save_to_disk(folder)  # copies each photo's bytes into the table
hub = datasets.load_from_disk(folder)
hub

# %% [markdown]
# ## The asker's pipeline
#
# Here it is, rebuilt with its faults. **Two bugs hide in the next two cells.** See whether you can
# spot them before we measure.
#
# First, every photo is resized and stored as an array of floats, in an `Array3D` column. Unlike
# tf.data's `map`, this library's `map` runs at once, a single time, and writes a new table.
# `to_array` behaves like the helper that the asker borrowed from the `transformers` library.


# %%
def shrink(picture):
    return picture.convert("RGB").resize((size, size))


def to_array(picture, rescale=True):
    pixels = np.asarray(picture, np.float32)
    return pixels / 255 if rescale else pixels


def store_arrays(rows, convert, dtype):
    features = rows.remove_columns("image").features
    features["pixels"] = datasets.Array3D((size, size, 3), dtype)
    return rows.map(
        lambda row: {"pixels": convert(shrink(row["image"]))},
        remove_columns="image",
        features=features,
        writer_batch_size=100,
    )


# %% [markdown]
# Next, a validation split called `dev` is cut off. Last, `to_tf_dataset` makes a tf.data pipeline
# of a table: it shuffles row numbers, batches them, and calls Python to fetch those rows.

# %%
prepared = {
    name: store_arrays(rows, lambda picture: to_array(picture) / 255, "float32")
    for name, rows in hub.items()
}
parts = prepared["test"].train_test_split(test_size=0.2, seed=0)
asker = {"train": parts["train"], "dev": parts["test"], "test": prepared["test"]}


def bridge(rows, shuffle=True, column="pixels"):
    return rows.to_tf_dataset(lab.batch_size, column, shuffle, label_cols="label")


# %% [markdown]
# And this is the trick: run the pipeline once, write its batches to disk, and read those instead.


# %%
def saved_and_loaded(batches, folder):
    batches.save(str(folder))
    return tf.data.Dataset.load(str(folder))


# %% [markdown]
# **Predict.** The asker's epochs became about thirty times as fast. How much will the trick gain
# here?

# %%
model = models.small_cnn(len(leaves.class_names), size)
model.layers[0].scale = 1.0  # no rescaling: like the asker's model, it now expects 0 to 1
direct = bridge(asker["train"])
runs = [
    labutils.timed_fit(model, batches, lab.epochs, profile=True, name=name)
    for name, batches in [
        ("to_tf_dataset", direct),
        ("saved and loaded", saved_and_loaded(direct, lab.scratch())),
    ]
]
plots.timeline(*runs, title=f"The asker's two runs: {leaves.description}")
pd.DataFrame([run.summary for run in runs])[["step_ms", "images_per_s", "wait_share"]]

# %% [markdown]
# **The slowdown does not reproduce.** The first timeline has a block of Python for each batch and
# the second has none, so the trick does remove work. But expect a gap far short of thirtyfold. The
# asker used version 2.2 of the library, and in today's `to_tf_dataset` arrays pass through quickly.
# With a GPU the steps are shorter, so look at your own wait share in the first row. (The
# figure's shares come from the profiler's trace, and the table's from a clock on each step, so
# they can differ by a few points.)
#
# We shall find ways to make it slow again. But that 9% comes first, because there is no point in
# speeding up wrong data.
#
# ## Bug 1: scaled twice
#
# Always look at one batch, and at its range, exactly as the model gets it.

# %%
pixels, labels = next(iter(direct))
print(f"Pixels run from {np.min(pixels):.4f} to {np.max(pixels):.4f}. The model expects 0 to 1.")
plots.samples(pixels, labels, leaves.class_names, f"What the model sees: {leaves.description}", 4)
assert np.max(pixels) < 0.004

# %% [markdown]
# Those black squares are the photos. The helper divides by 255 unless told not to, and the asker
# divided again. Batch normalisation can partly make up for such tiny inputs, which is how the bug
# survives, as in lesson 07.
#
# Did it cause the 9%? It may have helped: in the asker's fast run, the validation loss stayed near
# 2.3, which is ln 10, the loss of a model that answers the same for every photo. But the slow run
# did well, and the question shows neither the model nor the settings of each run, so nobody can
# tell. What the logs do show is that the runs did not do the same job: the fast one even had fewer
# steps in an epoch.
#
# ### Exercise 10.1: scale exactly once
#
# Turn a Pillow picture into a float32 array of shape `(size, size, 3)`, with black at 0 and white
# at 1. Sets from the Hub often hold a few grey, transparent or very dark photos, and those must
# come out right too.


# %% tags=["exercise"]
def unit_pixels(picture, size):
    # SOLUTION
    return np.asarray(picture.convert("RGB").resize((size, size)), np.float32) / 255
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("10.1", unit_pixels)
# Stuck? Run labutils.hint("10.1")

# %% [markdown]
# ## Bug 2: training on the test set
#
# Count the photos that each of the asker's splits shares with the two original ones.


# %%
def ids_in(rows):
    return set(rows.select_columns("id")[:]["id"])


shared = {
    f"from the original {origin}": {
        f"asker's {name}": len(ids_in(rows) & ids_in(hub[origin])) for name, rows in asker.items()
    }
    for origin in hub
}
assert ids_in(asker["train"]) <= ids_in(asker["test"])
pd.DataFrame(shared)

# %% [markdown]
# `train` and `dev` were both cut from `test`, which was then kept as the test set. So every
# training photo is also a test photo: a **leak**. And the real training split, most of the data,
# is never used. (`dev` shares nothing with `train`, so the validation scores are honest.)
#
# That unused split lets us see what the leak does. We undo the second division, train on the
# asker's rows, and score the model three times.
#
# **Predict.** Will the "test" score be nearer to the score on its training photos, or on new ones?


# %%
def rescaled(rows, shuffle):
    return bridge(rows, shuffle).map(lambda pixels, labels: (255 * pixels, labels))


labutils.timed_fit(model, rescaled(asker["train"], True), lab.pick(smoke=2, quick=10, full=10))
exams = {
    "photos it trained on": asker["train"],
    "the asker's test set": asker["test"],
    "photos it never saw": prepared["train"],
}
scores = {name: model.evaluate(rescaled(rows, False), verbose=0)[1] for name, rows in exams.items()}
plots.bars(scores, "accuracy (share correct)", f"What the leak hides: {leaves.description}")

# %% [markdown]
# Four in five of the "test" photos are training photos, so that score mostly measures memory. The
# last bar is the honest one. The more a model *overfits* (memorises its training photos), the wider
# the gap between the two.
#
# ### Exercise 10.2: three splits that share nothing
#
# Given a `DatasetDict` with `train` and `test`, return a dict with `train`, `dev` and `test`.
# Leave the test set as it is, and hold out a fifth of the training rows as `dev`: the same fifth
# every time that the function is called.


# %% tags=["exercise"]
def honest_splits(original):
    # SOLUTION
    cut = original["train"].train_test_split(test_size=0.2, seed=0)
    return {"train": cut["train"], "dev": cut["test"], "test": original["test"]}
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("10.2", honest_splits)
# Stuck? Run labutils.hint("10.2")

# %% [markdown] tags=["solution"]
# `train_test_split` always calls its two parts `train` and `test`, whatever you use them for. That
# makes the asker's slip an easy one.

# %% [markdown]
# ## What the trick freezes
#
# The asker expected saving and loading to change nothing. But `save` does not store the recipe. It
# stores **one epoch's results**, and `load` replays them, like a `cache()` at the very end of a
# pipeline ([lesson 06](06_order_matters.ipynb)).
#
# To see it, we store our training photos properly, as floats from 0 to 255 like the rest of the
# course, and add a random change of brightness.
#
# **Predict.** How many different pictures will each version give in three epochs?

# %%
floats = store_arrays(hub["train"], lambda picture: to_array(picture, rescale=False), "float32")


def brighten(pixels, labels):
    gain = tf.random.uniform((tf.shape(pixels)[0], 1, 1, 1), 0.6, 1.4)
    return tf.minimum(pixels * gain, 255), labels


live = bridge(floats.take(min(len(floats), 24))).map(brighten)
frozen = saved_and_loaded(live, lab.scratch())

# %%
shown, captions, distinct = [], [], {}
for name, batches in {"live": live, "saved": frozen}.items():
    epochs = [np.concatenate([pixels for pixels, _ in batches]) for _ in range(3)]
    distinct[name] = len({picture.tobytes() for epoch in epochs for picture in epoch})
    print(f"{name}: {distinct[name]} different pictures in 3 epochs of {len(epochs[0])}")
    for number in (1, 2):
        shown += list(epochs[number - 1][:4])
        captions += [f"{name}, epoch {number}"] * len(epochs[0][:4])
assert distinct["saved"] <= len(epochs[0]) < distinct["live"]
plots.samples(shown, captions, title=f"How two epochs begin: {leaves.description}", count=16)

# %% [markdown]
# In the top row, the two halves differ. In the bottom row they are the same: the order, the batches
# and the augmentation are all frozen, though the code still says `shuffle=True`. So is the data
# itself, for a later change to your preprocessing never reaches a folder that is already saved.
#
# If you do save a pipeline, save it *before* anything random, and shuffle and augment after `load`.
#
# ### Exercise 10.3: thaw a saved dataset
#
# `saved` holds `count` images in frozen batches, perhaps sorted by class. Return a dataset that
# deals them into new, fully mixed batches of `batch_size` in every epoch. A colleague's
# `saved.shuffle(count)` was not enough. Why not?


# %% tags=["exercise"]
def thawed(saved, count, batch_size):
    # SOLUTION
    return saved.unbatch().shuffle(count).batch(batch_size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("10.3", thawed)
# Stuck? Run labutils.hint("10.3")

# %% [markdown]
# ## Where the time can go: row formats
#
# Arrow holds an array as one block of numbers. The table's **format** decides what you get when
# you read it, and the default is plain Python: lists of lists, with one object for every number.

# %%
for style in (None, "numpy", "tensorflow"):
    row = floats.with_format(style)[0]
    print(f"with_format({style!r}) gives pixels as {type(row['pixels']).__name__}")
print(f"As lists, one image is {size * size * 3:,} Python floats.")

# %% [markdown]
# Many people feed rows to tf.data through a Python generator, which gets whatever format the table
# has. `to_tf_dataset` switches to NumPy by itself, unless the table has a **transform**: a function
# that runs on rows as they are read. A transform always gets the arrays as Python lists.
#
# **Predict.** What does a transform that does nothing cost? (At the `full` scale, expect to wait
# for the answer.)


# %%
def row_by_row(rows):
    spec = tf.TensorSpec((size, size, 3), tf.float32), tf.TensorSpec((), tf.int64)
    pairs = tf.data.Dataset.from_generator(
        lambda: ((row["pixels"], row["label"]) for row in rows), output_signature=spec
    )
    return pairs.batch(lab.batch_size)


few = floats.take(min(len(floats), 48))
formats = {
    "generator, default format": row_by_row(few),
    "generator, NumPy format": row_by_row(few.with_format("numpy")),
    "generator, TensorFlow format": row_by_row(few.with_format("tensorflow")),
    "to_tf_dataset": bridge(few, shuffle=False),
    "to_tf_dataset, idle transform": bridge(few.with_transform(lambda rows: rows), shuffle=False),
}

# %%
first_batches = [next(iter(batches))[0] for batches in formats.values()]
assert all(np.array_equal(pixels, first_batches[0]) for pixels in first_batches)
repeats = lab.pick(smoke=1, quick=3, full=3)
plots.race(labutils.race(formats, repeats), f"One table, read five ways: {leaves.description}")

# %% [markdown]
# All five give the same pixels. Expect the two that pass through Python lists, the first and the
# last, to trail far behind. (When the axis is logarithmic, each grid line is ten times the last.)
# The cost grows with the number of pixels, and it holds the GIL, so more threads cannot help. This
# is the kind of slowdown that the asker described, and saving would hide it, because the conversion
# then happens only once. Whether it was the asker's own cause, we cannot prove.
#
# ## What should the table hold?
#
# Floats are only one choice. Here are three more:
#
# - the **original photos**, with a transform that shrinks them each time they are read;
# - arrays of **uint8**, one byte for each number instead of four;
# - **small JPEGs**: shrunk once, then encoded again. We pass the bytes ourselves, because a shrunk
#   Pillow picture would be stored as a much larger PNG.


# %%
def shrink_on_reading(rows):
    return {"pixels": [np.float32(shrink(p)) for p in rows["image"]], "label": rows["label"]}


def small_jpeg(row):
    file = io.BytesIO()
    shrink(row["image"]).save(file, "JPEG", quality=95, subsampling=0)
    return {"image": {"bytes": file.getvalue(), "path": None}}


photos = hub["train"]
uint8s = store_arrays(photos, np.asarray, "uint8")
jpegs = photos.map(small_jpeg, features=photos.features)

# %% [markdown]
# Small JPEGs can be read in two ways. `to_tf_dataset` has Pillow decode them, in Python. Or we can
# ask for the bytes undecoded, with `decode=False`, and hand them to tf.data once. From then on no
# Python runs, and decoding uses every core. (Some tables hold only a `path`, and their `bytes` are
# `None`. Give those paths to `tf.io.read_file`.)


# %%
def from_bytes(rows, shuffle=True):
    columns = rows.cast_column("image", datasets.Image(decode=False))[:]
    encoded = [image["bytes"] for image in columns["image"]]
    pairs = tf.data.Dataset.from_tensor_slices((encoded, columns["label"]))
    pairs = pairs.shuffle(len(rows)) if shuffle else pairs

    def decode(data, label):
        return tf.ensure_shape(tf.io.decode_jpeg(data, channels=3), (size, size, 3)), label

    pairs = pairs.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    return pairs.batch(lab.batch_size).prefetch(tf.data.AUTOTUNE)


# %%
def routes(shuffle, save_in):
    return {
        "photos, transform": bridge(photos.with_transform(shrink_on_reading), shuffle),
        "float32 arrays": bridge(floats, shuffle),
        "float32, saved and loaded": saved_and_loaded(bridge(floats, shuffle), save_in),
        "uint8 arrays": bridge(uint8s, shuffle),
        "small JPEGs, Image feature": bridge(jpegs, shuffle, column="image"),
        "small JPEGs, as bytes": from_bytes(jpegs, shuffle),
    }


# %% [markdown]
# First the proof. With shuffling off, every route must give every photo with its label. Encoding a
# JPEG again loses a little, so we measure how much, in levels of 255.

# %%
reference = floats.with_format("numpy")[:]["pixels"]
proof = {}
for name, batches in routes(shuffle=False, save_in=lab.scratch()).items():
    pixels, labels = (np.concatenate(side) for side in zip(*batches, strict=True))
    error = np.abs(pixels.astype(np.float32) - reference).mean()
    assert list(labels) == train.labels and error < 8
    proof[name] = {"arrives as": pixels.dtype.name, "mean pixel error": f"{error:.1f}"}
del reference, pixels
pd.DataFrame(proof).T

# %% [markdown]
# Look at the "arrives as" column. `to_tf_dataset` widens every whole number to **int64**, so uint8 pixels
# arrive at eight bytes each: twice the size of the floats.
#
# **Predict.** Now the race, with shuffling on. Does the route that takes the most disk win?

# %%
saved_folder = lab.scratch()
racers = routes(shuffle=True, save_in=saved_folder)
table = labutils.race(racers, repeats)
plots.race(table, f"Six routes to the same batches: {leaves.description}")


# %%
def megabytes(rows):
    return sum(Path(file["filename"]).stat().st_size for file in rows.cache_files) / 1e6


saved_mb = sum(file.stat().st_size for file in saved_folder.rglob("*") if file.is_file()) / 1e6
on_disk = [megabytes(photos), megabytes(floats), saved_mb, megabytes(uint8s)]
on_disk += 2 * [megabytes(jpegs)]
title = f"{len(photos)} images at {size} pixels a side: {leaves.description}"
plots.bars(dict(zip(racers, on_disk, strict=True)), "megabytes on disk", title)

# %% [markdown]
# Read the two figures together.
#
# - **Original photos** are the slowest by far. Python decodes them one at a time, at full size,
#   in every epoch. It is an easy route to fall into, because it needs no preparation.
# - **Arrays** need no decoding, but take a lot of disk. Our set is small enough for the system to
#   keep the files in memory. One that is not will be read at the speed of the disk. The uint8
#   table is more than a quarter of the float one, because Arrow also records where each pixel starts.
# - **Saving and loading** may well win the race, since it has nothing left to do. But it is a second
#   copy of the floats, it is frozen, and we saw that training could use little of that speed.
# - **Small JPEGs as bytes** take the least room, and should be the fastest route that still
#   shuffles. The row above reads the very same table, so that gap is the cost of Python. **This is
#   the route that we recommend.**
#
# ## Before and after
#
# A race has no model in it. So we train two models from the same starting weights, one on the
# slowest route and one on the bytes, and score both on the test photos, which neither has seen.

# %%
before, after = (models.small_cnn(len(leaves.class_names), size) for _ in range(2))
after.set_weights(before.get_weights())
trained = {"photos, transform": before, "small JPEGs, as bytes": after}
runs = [
    labutils.timed_fit(network, racers[name], lab.epochs, profile=True, name=name)
    for name, network in trained.items()
]
plots.timeline(*runs, title=f"Before and after: {leaves.description}")

# %%
exam = bridge(hub["test"].with_transform(shrink_on_reading), shuffle=False).cache()
results = pd.DataFrame([run.summary for run in runs])[["step_ms", "images_per_s", "wait_share"]]
results["test_accuracy"] = [network.evaluate(exam, verbose=0)[1] for network in trained.values()]
results.round(2)

# %% [markdown]
# Before, the training loop waits while Python prepares one batch at a time. After, the waiting should be all but
# gone. The gain is smaller than in the race, because the model now sets the pace. The accuracies
# come from a few epochs, different shuffles and a small test set, so they may differ by chance.
# The pixel check above is the proof that both routes give the same photos.
#
# `from_bytes` keeps all the small JPEGs in memory. Scale the last bar of the disk figure up to your
# own set; if that does not fit, write the same bytes to TFRecord files, as
# [lesson 11](11_decode_less_store_better.ipynb) does.
#
# ### Exercise 10.4: a table that you did not prepare
#
# `rows` has an `image` and a `label` column. Its images are JPEG and PNG of several sizes, some
# grey, and sorted by class. Build a training pipeline with no Python inside it, which gives
# `(images, labels)` batches at `size` pixels a side, from 0 to 255, mixed anew in each epoch.


# %% tags=["exercise"]
def hub_batches(rows, size, batch_size):
    # SOLUTION
    columns = rows.cast_column("image", datasets.Image(decode=False))[:]
    encoded = [image["bytes"] for image in columns["image"]]

    def decode(data, label):
        image = tf.io.decode_image(data, channels=3, expand_animations=False)
        return tf.image.resize(image, (size, size), antialias=True), label

    pairs = tf.data.Dataset.from_tensor_slices((encoded, columns["label"])).shuffle(len(rows))
    pairs = pairs.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    return pairs.batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("10.4", hub_batches)
# Stuck? Run labutils.hint("10.4")

# %% [markdown]
# ## The rule to remember
#
# **Use Hugging Face Datasets to fetch, split and shrink, once. Store small encoded images, and let
# tf.data shuffle, decode and augment them. Believe no speed-up until you have checked the pixel
# range, the splits and the order.**
#
# That ends level 2. [Lesson 11](11_decode_less_store_better.ipynb) asks how little decoding we can
# get away with.

# %%
labutils.progress("10")
