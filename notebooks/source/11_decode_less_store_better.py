# %% [markdown]
# # 11 · Decode less, store better
#
# Your pipeline is parallel, in the right order and working ahead, and every core is busy. The model
# still waits. What is left? Only this: do less work for each image.
#
# **After this lesson you can**
#
# - decode only the pixels that you need, and keep them in a quarter of the memory;
# - resize once, and write and read sharded TFRecords;
# - choose a way to store images, by its speed and its size on disk;
# - use `labutils.fast_dataset`, and explain each line of it.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("11")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)
leaves = labutils.course_images("cassava", own=own_images)

# %%
import inspect
import time
import timeit
from functools import partial
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

AUTOTUNE = tf.data.AUTOTUNE
size, repeats = lab.image_size, lab.pick(smoke=1, quick=3, full=3)

# %% [markdown]
# ## Decode less
#
# A JPEG stores each block of 8×8 pixels as a mix of 64 patterns, from flat to very fine. Decoding
# has two parts. It first **unpacks** the compressed bytes into the amount of each pattern (this is
# Huffman decoding), and then **rebuilds** pixels from those amounts.
#
# For a small picture, the coarse patterns are enough. `decode_jpeg(ratio=8)` rebuilds one pixel
# from each block in place of 64. The ratio may be 1, 2, 4 or 8.
#
# **Predict.** With 64 times fewer pixels, how many times faster is the decode?


# %%
def best_ms(work):
    return 1000 * min(timeit.repeat(work, number=1, repeat=5))


jpeg = tf.io.read_file(fruit.paths[-1])
height, width, _ = tf.io.extract_jpeg_shape(jpeg).numpy()
decoders = {f"ratio={r}": partial(tf.io.decode_jpeg, jpeg, 3, ratio=r) for r in (1, 2, 4, 8)}

# %% [markdown]
# If you want only a part of the picture, `decode_and_crop_jpeg` rebuilds just that. Its window is
# `[top, left, height, width]`. We try two windows of the same size.
#
# **Predict.** Does it matter where the window lies?

# %%
tall, wide = height // 4, width // 4
for place, top in {"top": 0, "bottom": height - tall}.items():
    window = [top, (width - wide) // 2, tall, wide]
    decoders[f"crop at the {place}"] = partial(tf.io.decode_and_crop_jpeg, jpeg, window, 3)

costs = {f"{name}: {f().shape[1]}×{f().shape[0]}": best_ms(f) for name, f in decoders.items()}
plots.bars(costs, "milliseconds per photo", f"Decoding one photo: {fruit.description}")

# %% [markdown]
# Expect a gain, but nowhere near 64 times. The unpacking cannot be skipped, because nobody knows
# where a block starts until the one before it has been read. That also explains the crops: the
# decoder can stop after the window's last row, but must unpack every row above it.
#
# Fewer pixels also make the resize that follows cheaper. But is the picture as good? We compare
# with a careful resize of the full decode. `antialias=True` makes `resize` average all the pixels
# that it shrinks. By default it looks at just four for each new pixel, and skips the rest.

# %%
full = tf.io.decode_jpeg(jpeg, 3)
ratio = 8 if min(height, width) >= 8 * size else 2
versions = {
    "careful": tf.image.resize(full, (size, size), antialias=True),
    "default resize": tf.image.resize(full, (size, size)),
    f"ratio={ratio}": tf.image.resize(decoders[f"ratio={ratio}"](), (size, size), antialias=True),
}
errors = {name: np.abs(image - versions["careful"]).mean() for name, image in versions.items()}
captions = [f"{name}: off by {error:.1f}" for name, error in errors.items()]
plots.samples(list(versions.values()), captions, title=f"One photo: {fruit.description}")

# %% [markdown]
# The captions give the mean error, in levels out of 255. On a large photo, expect the scaled decode
# to be closer to the careful picture than the default resize that we have used so far. It loses
# much only if it leaves fewer pixels than the model takes.
#
# ### Exercise 11.1: choose the ratio
#
# Return the largest ratio that leaves at least `size` pixels on both sides of the photo. If the
# photo is already too small, return 1. All three arguments are plain integers.


# %% tags=["exercise"]
def best_ratio(height, width, size):
    # SOLUTION
    return max(r for r in (1, 2, 4, 8) if r == 1 or min(height, width) >= r * size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("11.1", best_ratio)
# Stuck? Run labutils.hint("11.1")

# %% [markdown]
# ## Stay in uint8
#
# As lesson 07 found, a decoded pixel value is a `uint8`: one byte, from 0 to 255. `resize` turns it
# into a `float32`, which takes four. From there on, every cache, shuffle buffer, batch and copy to
# the GPU carries four times the bytes, for no more than a fraction of a level in precision.
#
# So go back to `uint8` after the resize, and let the model's first layer make the floats, as
# `Rescaling` does in ours. We try it on up to 400 leaves, at 224 px so that the bytes matter.


# %%
def shrink(jpeg, side):
    return tf.image.resize(tf.io.decode_jpeg(jpeg, 3), (side, side), "area")  # averages too


def to_uint8(image):
    return tf.cast(tf.round(image), tf.uint8)


chosen = np.random.default_rng(0).permutation(len(leaves))[:400]
paths, labels = np.take(leaves.paths, chosen), np.take(leaves.labels, chosen)
side = lab.pick(smoke=64, quick=224, full=224)

# %%
files = tf.data.Dataset.from_tensor_slices(paths)
floats = files.map(lambda path: shrink(tf.io.read_file(path), side), AUTOTUNE).cache()
uint8s = floats.map(to_uint8).cache()

rows = {}
for name, cached in {"float32": floats, "uint8": uint8s}.items():
    megabytes = sum(image.nbytes for image in cached.as_numpy_iterator()) / 1e6  # fills the cache
    rows[f"{name}: {megabytes:.1f} MB"] = cached.shuffle(len(paths)).repeat(5).batch(32)
rates = labutils.race(rows, repeats)["later_images_per_s"]
plots.bars(rates, "images per second", f"Replaying a cache: {leaves.description}")

# %%
worst = max(np.abs(a.numpy() - b.numpy()).max() for a, b in zip(floats, uint8s, strict=True))
assert worst <= 0.5
print(f"No pixel moved by more than {worst:.1f} of a level.")

# %% [markdown]
# Both replay far faster than any decode, so the size matters more than the speed. All 21,397 real
# Cassava photos at 224 px take 12.9 GB as floats, and 3.2 GB as bytes. That often decides whether
# you can cache at all.
#
# ### Exercise 11.2: the resize that ruins the picture
#
# This version runs without complaint, gives `uint8`, and wrecks every image. Find out why, and
# write one that works.
#
# ```python
# def ruinous_resize(image, size):
#     resized = tf.image.resize(image, (size, size), antialias=True)
#     return tf.image.convert_image_dtype(resized, tf.uint8)
# ```


# %% tags=["exercise"]
def resize_to_uint8(image, size):
    # SOLUTION
    resized = tf.image.resize(image, (size, size), antialias=True)
    return tf.saturate_cast(tf.round(resized), tf.uint8)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("11.2", resize_to_uint8)
# Stuck? Run labutils.hint("11.2")

# %% [markdown] tags=["solution"]
# `convert_image_dtype` takes floats to run from 0 to 1, and multiplies them by 255. But `resize`
# had left them at 0 to 255. `saturate_cast` changes only the type, and clips what does not fit.

# %% [markdown]
# ## Resize once
#
# The way to unpack fewer bytes is to have fewer bytes. Resize each photo once, save the result,
# and train from that ever after.
#
# TensorFlow's own container is the **TFRecord** file: a row of byte strings, called *records*, that
# is read from start to end. Each record is usually a `tf.train.Example`, a small dictionary. We use
# the three fields of the TFRecords that come with the Cassava competition, so our reader should
# open those too.


# %%
def to_record(image_bytes, label, name):
    example = tf.train.Example()
    fields = example.features.feature
    fields["image"].bytes_list.value.append(image_bytes)
    fields["target"].int64_list.value.append(label)
    fields["image_name"].bytes_list.value.append(name.encode())
    return example.SerializeToString()


# %% [markdown]
# A dataset is split over several such files, called **shards**, so that they can be read side by
# side, shuffled, and shared out among machines. Aim for 100 MB or more in each; ours are tiny.


# %%
def write_shards(encoded_images, shards=4):
    named = zip(encoded_images.as_numpy_iterator(), labels, paths, strict=True)
    records = [to_record(image, label, Path(path).name) for image, label, path in named]
    folder = lab.scratch()
    for shard in range(shards):
        part = records[shard::shards]
        with tf.io.TFRecordWriter(str(folder / f"ld_train{shard:02}-{len(part)}.tfrec")) as writer:
            for record in part:
                writer.write(record)
    return sorted(map(str, folder.iterdir()))


# %% [markdown]
# To read them, `interleave` opens `cycle_length` shards at once, and takes a record from each in
# turn. `parse_single_example` needs the **schema**: the name and type of each field.

# %%
SCHEMA = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "target": tf.io.FixedLenFeature([], tf.int64),
    "image_name": tf.io.FixedLenFeature([], tf.string),
}


def read_shards(shard_files, decode):
    names = tf.data.Dataset.from_tensor_slices(shard_files)
    records = names.interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=AUTOTUNE)
    examples = records.map(lambda record: tf.io.parse_single_example(record, SCHEMA))
    pairs = examples.map(lambda fields: (decode(fields["image"]), fields["target"]), AUTOTUNE)
    return pairs.batch(32).prefetch(AUTOTUNE)


# %% [markdown]
# A record holds any bytes we like. We store the same leaves in four ways: the original files
# untouched, and the resized pictures as JPEG, as PNG and as raw pixels.
#
# **Predict.** TFRecords are often said to be fast. Will the untouched photos load faster from
# shards than from their own files?


# %%
def from_original(jpeg):
    return to_uint8(shrink(jpeg, side))


ways = {  # the bytes to store, and how to turn them back into a picture
    "shards of the originals": (files.map(tf.io.read_file), from_original),
    "resized, JPEG": (uint8s.map(lambda x: tf.io.encode_jpeg(x, quality=90)), tf.io.decode_jpeg),
    "resized, PNG": (uint8s.map(tf.io.encode_png, AUTOTUNE), tf.io.decode_png),
    "resized, raw": (uint8s.map(tf.io.serialize_tensor), lambda x: tf.io.parse_tensor(x, tf.uint8)),
}
stored = {name: write_shards(encoded) for name, (encoded, _) in ways.items()}
loaders = {name: read_shards(stored[name], decode) for name, (_, decode) in ways.items()}

# %%
stored["original files"] = paths
loose = files.map(lambda path: from_original(tf.io.read_file(path)), AUTOTUNE)
loose = tf.data.Dataset.zip(loose, tf.data.Dataset.from_tensor_slices(labels))
loaders["original files"] = loose.batch(32).prefetch(AUTOTUNE)

table = pd.DataFrame({"images_per_s": labutils.race(loaders, repeats)["later_images_per_s"]})
for name, on_disk in stored.items():
    table.loc[name, "kB_per_image"] = (
        sum(Path(f).stat().st_size for f in on_disk) / len(paths) / 1e3
    )

# %%
for (name, row), marker in zip(table.iterrows(), "osD^x", strict=True):
    plt.scatter(row["kB_per_image"], row["images_per_s"], s=80, marker=marker, label=name)
plt.gca().set(xlabel="kB on disk per image", ylabel="images per second (logarithmic)", yscale="log")
plt.gca().yaxis.set_major_formatter("{x:,.0f}")
plt.xlim(left=0)
plt.ylim(table["images_per_s"].min() / 10, table["images_per_s"].max() * 3)
plt.title(f"Speed against disk size, for {side} px pictures: {leaves.description}")
plt.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()

# %% [markdown]
# Up and to the left is better. Before reading the plot, check that every way gives the same labels,
# and see what it does to the pixels.

# %%
expected = np.stack(list(uint8s.as_numpy_iterator()))
for name, loader in loaders.items():
    pixels, targets = map(np.concatenate, zip(*loader.as_numpy_iterator(), strict=True))
    assert np.array_equal(targets, labels)
    table.loc[name, "mean_error"] = np.abs(pixels.astype(np.int16) - expected).mean()
table.round(1).rename_axis(leaves.description)

# %% [markdown]
# - **The container alone gains little on a local disk.** The two sets of originals sit close
#   together, since the same bytes must be decoded. The gain comes from resizing once.
# - **Small JPEGs** take the least room. They pay with a second round of compression, the only error
#   in the table.
# - **PNG** is exact, but photos compress poorly in it, and it is slow to decode for its size.
# - **Raw pixels** are exact and need no decoding, but are large. Files that were just written are
#   served from memory, so this is their best case. On a slow disk, size sets the speed.
#
# If you augment with crops or zoom, store the pictures somewhat larger than the model's input.
# Cassava's own shards hold 512 px JPEGs.
#
# ### Exercise 11.3: deal the photos into shards
#
# A shard can only be read in order, so a shuffle buffer mixes just the records that lie near each
# other. Our leaves were shuffled before we wrote them. Photos listed from class folders are not.
#
# The photos are numbered 0 to `count - 1`, sorted by class. Return a list of numbers for each
# shard. Use every photo once, keep the sizes within one of each other, and make sure that any
# stretch of a shard mixes the classes.


# %% tags=["exercise"]
def deal(count, shards):
    # SOLUTION
    return np.array_split(np.random.default_rng(0).permutation(count), shards)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("11.3", deal)
# Stuck? Run labutils.hint("11.3")

# %% [markdown]
# ## Where shards do pay: slow storage
#
# On a mounted Google Drive, a network share or a cloud bucket, opening a file means a trip across
# the network, however small the file is. We **simulate** that with a pause of 10 ms before each
# open; a real Drive can take far longer. Nothing is decoded here.


# %%
def after_pause(path, seconds=0.01):
    def pause(path, seconds):
        time.sleep(float(seconds))
        return path

    return tf.ensure_shape(tf.numpy_function(pause, [path, seconds], tf.string), [])


many_threads = tf.data.Options()  # waiting needs a thread, but no core
many_threads.threading.private_threadpool_size = 16

# %%
shards = tf.data.Dataset.from_tensor_slices(stored["shards of the originals"])
readers = {
    "files, one at a time": files.map(after_pause, 1).map(tf.io.read_file),
    "files, 8 at a time": files.map(after_pause, 8).map(tf.io.read_file),
    "4 shards": shards.map(after_pause, 4).interleave(tf.data.TFRecordDataset, cycle_length=4),
}
rates = {}
for name, reader in readers.items():
    stream = iter(reader.with_options(many_threads))
    start = time.perf_counter()
    times = [time.perf_counter() for _ in stream]
    rates[name] = len(times) / (times[-1] - start)
plots.bars(rates, "images per second", f"Simulated slow storage: {leaves.description}")

# %% [markdown]
# Loose files pay for the pause once an image, and shards once a shard. Opening many files at once
# hides some of it. On Colab, the simplest cure is often to copy one zip from Drive to the local
# disk and unzip it there.
#
# ### When one shard is late
#
# By default `interleave` keeps strictly to its turns, so one slow file holds up all the others.
# `deterministic=False` lets it hand over whichever record is ready. Here the first shard takes half
# a second to open, and a simulated model needs another half second to train on the whole epoch.


# %%
def open_shard(number, path):
    seconds = tf.where(number == 0, 0.5, 0.0)
    late = tf.data.Dataset.from_tensors(path).map(lambda path: after_pause(path, seconds))
    return late.flat_map(tf.data.TFRecordDataset)


def arrivals(deterministic):
    records = shards.enumerate().interleave(
        open_shard, cycle_length=4, num_parallel_calls=4, deterministic=deterministic
    )
    start = time.perf_counter()
    for record in records.with_options(many_threads).as_numpy_iterator():
        yield time.perf_counter() - start, hash(record)
        time.sleep(0.5 / len(paths))


# %%
delivered = []
for deterministic in (True, False):
    seconds, records = zip(*arrivals(deterministic), strict=True)
    plt.plot([0, *seconds], range(len(seconds) + 1), drawstyle="steps-post", label=deterministic)
    delivered.append(sorted(records))
assert delivered[0] == delivered[1]  # the same records, in another order
plt.gca().set(xlabel="seconds", ylabel="records delivered")
plt.title(f"One late shard, simulated: {leaves.description}")
plt.legend(title="deterministic")
plt.show()

# %% [markdown]
# The strict reader delivers nothing until the late shard opens. The other works through the
# remaining shards meanwhile. The price is that a seed no longer fixes the order, so keep the
# default when a run must repeat exactly, or when you match predictions to file names. When no shard
# is late, there is nothing to gain.
#
# ### Exercise 11.4: train from shards
#
# `read_shards` gives the same order every epoch, which is no good for training. Build a pipeline
# that reads all of `files` side by side, shuffles the records anew each epoch in a buffer of
# `buffer`, and gives batches of `(uint8 images, labels)`. The records have Cassava's fields, and
# hold JPEGs that are already resized. Write out the schema inside your function.


# %% tags=["exercise"]
def from_shards(files, batch_size, buffer):
    # SOLUTION
    schema = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "target": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record):
        fields = tf.io.parse_single_example(record, schema)
        return tf.io.decode_jpeg(fields["image"], channels=3), fields["target"]

    names = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    records = names.interleave(
        tf.data.TFRecordDataset, cycle_length=len(files), num_parallel_calls=tf.data.AUTOTUNE
    )
    pairs = records.shuffle(buffer).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return pairs.batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("11.4", from_shards)
# Stuck? Run labutils.hint("11.4")

# %% [markdown]
# ## All of it together: `fast_dataset`
#
# On one machine we can do better than shards. Raw `uint8` pictures all have the same length, so
# picture number *n* can be found at once, in memory or in one large file. We can then shuffle the
# *numbers*, which gives a full shuffle with no buffer of images.
#
# `labutils.fast_dataset` does that, and fills this *store*, its cache, as the first epoch goes by.
# Here it is.

# %%
print(inspect.getsource(labutils.fast_dataset))

# %% [markdown]
# | In the source | What it does | From |
# |---|---|---|
# | `shuffle` on numbers | mixes everything, each epoch, before any picture is loaded | lesson 06 |
# | `BatchLoader` | decodes at reduced scale and resizes once, to `uint8` | this lesson |
# | `loader.load` | calls Python once a batch; its decoders release the GIL | lesson 09 |
# | `open_store` | keeps raw pixels in memory, or on disk when they do not fit | this lesson |
# | `augmented` | turns, shifts, zooms, flips and changes contrast in one XLA pass | lesson 08 |
#
# **Predict.** We race it against lesson 04's textbook pipeline on the camera-sized photos. Where
# will the larger gap be: in the first epoch, or in later ones?


# %%
def textbook(images):
    def load(path, label):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (size, size)), label

    pairs = tf.data.Dataset.from_tensor_slices((images.paths, images.labels)).shuffle(len(images))
    return pairs.map(load, AUTOTUNE).batch(lab.batch_size).prefetch(AUTOTUNE)


train, validation = fruit.split(0.2, seed=0)
fast = partial(labutils.fast_dataset, size=size, batch_size=lab.batch_size, seed=0)

# %%
contenders = {
    "textbook": partial(textbook, validation),
    "fast_dataset, no cache": partial(fast, validation, cache=None),
    "fast_dataset": partial(fast, validation, cache="memory"),
}
plots.race(labutils.race(contenders, repeats), f"Loading alone: {fruit.description}")

# %% [markdown]
# In the first epoch, all three must unpack every byte, so the gap is modest. After that the cache
# wins by far more than any decoder could, as it would for the textbook pipeline too. Next, the
# correctness check: the right labels, and pixels close to a careful resize of the full decode.

# %%
pixels, targets = next(iter(fast(validation, training=False)))
careful = [shrink(tf.io.read_file(path), size) for path in validation.paths[: len(pixels)]]
assert list(targets) == validation.labels[: len(targets)]
print(f"Mean error: {np.abs(pixels.numpy() - np.stack(careful)).mean():.1f} levels out of 255")

# %% [markdown]
# Augmentation comes after the cache, so each epoch sees new versions of the same stored pictures.

# %%
keras.utils.set_random_seed(0)
batches = fast(train, augment=True)
pixels, targets = next(iter(batches))
plots.samples(pixels, targets, fruit.class_names, title=f"Augmented: {fruit.description}")

# %% [markdown]
# Now train the same small model from each pipeline, and profile the second epoch.

# %%
runs = []
for name, data in {"textbook": textbook(train), "fast_dataset, augmented": batches}.items():
    model = models.small_cnn(len(fruit.class_names), size)
    runs.append(labutils.timed_fit(model, data, lab.epochs, profile=True, name=name))
plots.epoch_times(*runs, title=f"Training: {fruit.description}")
plots.profile(runs[-1], f"fast_dataset, once its cache is full: {fruit.description}")

# %% [markdown]
# The textbook pipeline pays for decoding in every epoch, and `fast_dataset` only in the first. (Do
# not compare the first epochs here: showing a batch above had already begun to fill the cache.)
#
# The profile has no decode stage left. What remains is the copy from the store, which shows as
# Python code, and small steps of shuffling and augmenting. Any waiting is mostly for an epoch's
# first batch.
#
# Epochs are now cheap enough to train for longer, and to see that the model learns from this data.

# %%
longer = labutils.timed_fit(
    models.small_cnn(len(fruit.class_names), size),
    batches,
    epochs=lab.pick(smoke=2, quick=30, full=20),
    name="fast_dataset",
    validation_data=fast(validation, training=False),
)
majority = np.bincount(validation.labels).max() / len(validation)
plots.learning_curves(longer, title=f"Learning: {fruit.description}", baseline=majority)

# %% [markdown]
# Accuracy should climb well clear of the dotted line. With few validation photos it jumps about,
# since each one is worth several points.
#
# ## The rule to remember
#
# **Decode each photo once, no larger than you need, and keep it as `uint8` until the model. Pack
# files into shards when opening them is what costs.**
#
# For your own work, that is `labutils.fast_dataset(labutils.open_images("path/to/photos"))`. Next,
# [lesson 12](12_feeding_bigger_machines.ipynb) speeds up the model's side, and brings the stall back.

# %%
labutils.progress("11")
