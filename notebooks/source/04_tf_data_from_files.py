# %% [markdown]
# # 04 · `tf.data` from files
#
# The two ready-made loaders do everything in one call, which is handy until your labels sit in a
# table or your photos need a stage of their own. What does it take to build the pipeline yourself,
# and where can it go wrong without telling you?
#
# **After this lesson you can**
#
# - build a pipeline from class folders with `list_files`, and from a CSV with `from_tensor_slices`;
# - say what `map`, `shuffle`, `batch` and `prefetch` each do to the elements;
# - spot the files that get skipped or misread, and a shape that lies.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("04")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)
leaves = labutils.course_images("cassava", own=own_images)

# %%
import os
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

from labutils import models, plots

# %% [markdown]
# ## Step 1: list the files
#
# A pipeline starts with a **source**, which gives one **element** after another. Each stage after
# it (TensorFlow's documentation says *transformation*) returns a new dataset, and leaves the old
# one as it was. We add one at a time, and look at the elements after each.
#
# Date Fruit has a folder per class. Our source is `list_files`, which takes a pattern in which `*`
# stands for any name.
#
# **Predict.** The photos are JPEGs. How many will `*/*.jpg` find?

# %%
for pattern in ("*/*.jpg", "*/*.JPG"):
    try:
        print(pattern, "finds", len(tf.data.Dataset.list_files(str(fruit.root / pattern))), "files")
    except tf.errors.InvalidArgumentError:
        print(pattern, "raises an error: no files matched")

# %% [markdown]
# The camera wrote `.JPG`, and on Linux and macOS the pattern minds the case. (Windows may find the
# photos both ways, so code that works there can fail on a server.) Finding nothing is the lucky
# outcome, because it raises an error. In a folder with both spellings, you would train on part of
# your data and never be told. So count what you list.

# %%
files = tf.data.Dataset.list_files(str(fruit.root / "*/*.JPG"), shuffle=False)
assert len(files) == len(fruit)

first_path = next(iter(files))
print(files.element_spec)
print(Path(first_path.numpy().decode()).relative_to(fruit.root).as_posix())

# %% [markdown]
# Each element is a **tensor**: TensorFlow's array, with a shape and a type (`dtype`). `element_spec`
# describes the elements without reading any. Here the shape is `()`, a single value, and that value
# is a path. No photo has been opened yet. `list_files` shuffles unless told not to; we will shuffle
# in a stage of its own, where we can see it.
#
# ### What `list_files` skips, and what it lets in
#
# Real folders are untidy. This one holds four photos, a Windows thumbnail store, and one of the
# hidden `._` files that macOS leaves on memory cards and in zips.

# %%
untidy = lab.scratch()
photo_names = ["a.jpg", "b.JPG", "c.jpeg", "d[1].jpg"]
for name in [*photo_names, "Thumbs.db", "._a.jpg"]:
    (untidy / name).touch()

tries = {"*.jpg": ["*.jpg"], "*": ["*"], "the four photos by name": photo_names}
for title, patterns in tries.items():
    found = tf.data.Dataset.list_files([str(untidy / p) for p in patterns], shuffle=False)
    print(f"{title:>23}:", [Path(path.decode()).name for path in found.as_numpy_iterator()])

# %% [markdown]
# On Linux and macOS, none of the three gives just the four photos.
#
# - `*.jpg` skips the other spellings, and lets the hidden file in.
# - `*` lets everything in, and the clutter then stops the decoder in the middle of an epoch.
# - Even exact names are read as patterns. `[1]` means "the character 1", so `d[1].jpg` is dropped.
#
# For an untidy folder, choose the files in Python, and hand the list to the other source of this
# lesson. `from_tensor_slices` gives the items of a list one by one, just as they are.
#
# ### Exercise 04.1: every photo, and nothing else
#
# `root` is a `Path` with a folder per class. Keep the files that end in `.jpg` or `.jpeg`, in any
# case, and leave out hidden ones, whose names start with a dot.


# %% tags=["exercise"]
def photo_files(root):
    def is_photo(path):
        # SOLUTION
        return path.suffix.lower() in (".jpg", ".jpeg") and not path.name.startswith(".")
        # BLANK
        # return labutils.todo()
        # END

    paths = sorted(str(path) for path in root.glob("*/*") if is_photo(path))
    return tf.data.Dataset.from_tensor_slices(paths)


# %% tags=["check"]
labutils.check("04.1", photo_files)
# Stuck? Run labutils.hint("04.1")

# %% [markdown]
# ## Step 2: `map` each path to its label
#
# `map` applies a function to every element. Ours takes the name of the photo's folder, and finds
# its place among the class names.


# %%
def with_label(path):
    folder = tf.strings.split(path, os.sep)[-2]
    return path, tf.argmax(folder == fruit.class_names)


# %% [markdown]
# **Predict.** We add a `print` to watch it at work. How many times will that run?


# %%
def watched(path):
    print("Python sees", path)
    return with_label(path)


pairs = files.map(watched)
labels = [int(label) for _, label in pairs]
assert np.array_equal(np.bincount(labels), np.bincount(fruit.labels))
print(f"{len(labels)} labels, from {labels[:3]} to {labels[-3:]}")

# %% [markdown]
# Once, and what it saw was not a path. `map` calls your function with a placeholder, and records
# the TensorFlow operations that it meets as a **graph function**, or *graph* for short. It is the
# graph that runs for each element, with no Python in it, so the GIL of lesson 02 cannot hold it
# back. The price is that you must use TensorFlow's operations: `tf.strings.split`, and not
# `path.split`. [Lesson 09](09_python_in_the_pipeline.ipynb) deals with code that has to stay in
# Python.
#
# The `assert` earns its place. If a folder is missing from the class names, nothing matches,
# `argmax` answers 0, and those photos quietly join the first class.
#
# ## Step 3: `map` each path to its pixels
#
# Three operations: read the bytes, decode them, and resize. `channels=3` gives even a grey photo
# red, green and blue.

# %%
size = lab.image_size


def load(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (size, size)), label


photos = pairs.map(load)
photos.element_spec

# %% [markdown]
# An element is now an image and its label. The decoder gave `uint8`, and `resize` turned that into
# `float32`, still from 0 to 255, which is what the course's models expect.
#
# ### What `decode_jpeg` refuses, and what it misreads
#
# A name that ends in `.jpg` proves nothing about the bytes inside. We save one picture, 60 pixels
# high and 90 wide, in six ways, and call every file `.jpg`.

# %%
odd = lab.scratch()
picture = Image.open(fruit.paths[0]).resize((90, 60))
for kind in ("JPEG", "PNG", "WebP", "BMP"):
    picture.save(odd / f"holds {kind}.jpg", kind)

tag = Image.Exif()
tag[274] = 6  # orientation: "turn me clockwise to view", as a phone held upright writes
picture.rotate(90, expand=True).save(odd / "stored sideways.jpg", exif=tag)
(odd / "cut short.jpg").write_bytes((odd / "holds JPEG.jpg").read_bytes()[:-100])
odd_files = sorted(odd.iterdir())


# %%
def outcome(decode, path, **options):
    try:
        return str(decode(tf.io.read_file(str(path)), channels=3, **options).shape)
    except tf.errors.InvalidArgumentError:
        return "error"


outcomes = {
    "decode_jpeg": [outcome(tf.io.decode_jpeg, path) for path in odd_files],
    "decode_image": [outcome(tf.io.decode_image, p, expand_animations=False) for p in odd_files],
}
pd.DataFrame(outcomes, index=[path.name for path in odd_files])

# %% [markdown]
# The right answer is `(60, 90, 3)`.
#
# - **A PNG** is read correctly, whatever its name. **A BMP** is refused.
# - **A WebP**, common among pictures saved from the web, gains a fourth axis, which breaks a later
#   stage. `decode_image` reads all three formats.
# - **A file cut short** stops both decoders, and their error does not name the file.
# - **A photo stored sideways** stays sideways, with no error at all. A viewer obeys the orientation
#   tag in the file's EXIF data (the camera's notes), but TensorFlow ignores it.
#
# For your own photos, `labutils.open_images(folder).skipped` names the files that it finds
# unusable, with a reason for each.
#
# ### The `set_shape` trap
#
# So `decode_image` is the safer decoder. By default, though, it may return an animation, so the
# graph does not know how many axes the result has, and `resize` fails with `'images' contains no
# shape`. The published benchmark that we met in lesson 02 gets past that error by declaring the
# *final* size straight after decoding.
#
# **Predict.** Does `set_shape` resize the photo, raise an error, or do neither?


# %%
def decode_and_declare(path):
    image = tf.io.decode_image(tf.io.read_file(path), channels=3)
    image.set_shape((size, size, 3))
    return image


believed = next(iter(files.map(lambda path: tf.shape(decode_and_declare(path)))))
print("The graph believes:", believed.numpy())
print("The photo really is:", tf.shape(tf.io.decode_jpeg(tf.io.read_file(first_path))).numpy())

# %% [markdown]
# Neither. `set_shape` is a promise that changes no pixel, and the graph takes it on trust: even
# `tf.shape` now repeats it. A plain `resize` still works, so the benchmark gets away with it. Any
# stage that *computes* with the shape goes wrong. Here is one that should cut out the central
# square of each photo, so that the fruit is not squashed.


# %%
def faulty_square(path):
    image = decode_and_declare(path)
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    side = tf.minimum(height, width)
    square = tf.image.crop_to_bounding_box(
        image, (height - side) // 2, (width - side) // 2, side, side
    )
    return tf.image.resize(square, (size, size))


meant = keras.utils.load_img(first_path.numpy(), target_size=(size, size), keep_aspect_ratio=True)
got = next(iter(files.map(faulty_square)))
plots.samples([meant, got], ["what was meant", "what we got"], title=fruit.description)

# %% [markdown]
# The sums came out as "a square of `size` pixels, starting at 0, 0". We got a speck of the top left
# corner, with the right shape and no error. A model would train on these without complaint.
#
# ### Exercise 04.2: a crop that knows the real shape
#
# Write a mended `faulty_square`, decoding included. It should give the largest central square of
# the photo, resized to `size` by `size`. The check runs it inside `map`, on wide and tall photos,
# one of which is a WebP.


# %% tags=["exercise"]
def central_square(path, size):
    # SOLUTION
    image = tf.io.decode_image(tf.io.read_file(path), channels=3, expand_animations=False)
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    side = tf.minimum(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    return tf.image.resize(image[top : top + side, left : left + side], (size, size))
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("04.2", central_square)
# Stuck? Run labutils.hint("04.2")

# %% [markdown] tags=["solution"]
# `expand_animations=False` guarantees three axes, so there is nothing left to promise.
# `image.set_shape((None, None, 3))` would be honest too, since `None` means "not known yet", but
# only for files that really decode to three axes.

# %% [markdown]
# ## Step 4: `batch`
#
# `batch` stacks neighbouring elements along a new first axis. It comes after the resize, because
# only images of one size can be stacked.

# %%
in_order = photos.batch(lab.batch_size)
print(in_order.element_spec[0])
plots.samples(*next(iter(in_order)), fruit.class_names, title=f"In order: {fruit.description}")

# %% [markdown]
# The first axis is `None` because the last batch may be short. Now look at the labels. The files
# are sorted by folder, so the model would meet one class at a time, and forget it during the next.
#
# ## Step 5: `shuffle`
#
# `shuffle(n)` holds `n` elements in a buffer, and gives out a random one each time. With a buffer
# as large as the dataset, any element can come first, and every epoch has a new order. We shuffle
# *before* `load`, so that the buffer holds paths and not pixels.

# %%
mixed = pairs.shuffle(len(pairs)).map(load).batch(lab.batch_size)
plots.samples(*next(iter(mixed)), fruit.class_names, title=f"Shuffled: {fruit.description}")

# %% [markdown]
# ## Step 6: work in parallel, and work ahead
#
# The data is now right, and what remains is speed. `num_parallel_calls` lets `map` load several
# photos at once. `tf.data.AUTOTUNE` in place of a number lets TensorFlow choose how many while it
# runs.
#
# **Predict.** How much faster than one photo at a time is `AUTOTUNE` on your machine? And what if
# you leave the argument out?

# %%
calls = {"one at a time": 1, "AUTOTUNE": tf.data.AUTOTUNE, "argument left out": None}
some = pairs.take(4 * lab.batch_size)
variants = {
    name: some.map(load, num_parallel_calls=n).batch(lab.batch_size) for name, n in calls.items()
}
table = labutils.race(variants, repeats=lab.pick(smoke=1, quick=3, full=3))
plots.race(table, f"Parallel calls in map: {fruit.description}")

# %%
for batches in zip(*variants.values(), strict=True):
    assert all(np.array_equal(images, batches[0][0]) for images, _ in batches)
print("All three give the same pixels, in the same order.")

# %% [markdown]
# With large photos, expect a gain of up to the number of cores. The third pair of bars may surprise you: TensorFlow
# rewrites a pipeline before it runs, and usually makes a plain `map` parallel by itself. It does
# not do so for every function, so write the argument anyway.
#
# Last comes `prefetch`, from lesson 03, which prepares the next batch while the model trains on
# this one. Here is the whole pipeline, from pairs of path and label. Validation data needs no
# shuffle.


# %%
def make_batches(pairs, training):
    if training:
        pairs = pairs.shuffle(len(pairs))
    photos = pairs.map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return photos.batch(lab.batch_size).prefetch(tf.data.AUTOTUNE)


# %% [markdown]
# ## Train on Date Fruit, and profile it
#
# We split the *paths* before any dataset exists, so no photo can land on both sides. `list_files`
# takes them as a list of patterns, so we count again.

# %%
fruit_pairs = []
for part in fruit.split(0.2):
    listed = tf.data.Dataset.list_files(part.paths, shuffle=False)
    assert len(listed) == len(part)
    fruit_pairs.append(listed.map(with_label))

# %% [markdown]
# The function below trains on the fruit now, and on the leaves later. It also plots the majority
# baseline: the score for always answering the commonest class.


# %%
def train(images, training_pairs, validation_pairs, epochs):
    model = models.course_cnn(len(images.class_names), size)
    data, held_out = make_batches(training_pairs, True), make_batches(validation_pairs, False)
    name = f"tf.data, {images.description}"
    run = labutils.timed_fit(model, data, epochs, profile=True, name=name, validation_data=held_out)

    commonest = np.bincount([label for _, label in training_pairs]).argmax()
    baseline = np.mean([label == commonest for _, label in validation_pairs.as_numpy_iterator()])
    print(f"Validation accuracy {run.epochs['val_accuracy'].iloc[-1]:.0%}, baseline {baseline:.0%}")
    plots.learning_curves(run, baseline=baseline, title=images.description)
    return run


# %%
fruit_run = train(fruit, *fruit_pairs, epochs=lab.pick(smoke=2, quick=10, full=lab.epochs))

# %% [markdown]
# The validation line may jump about, because it rests on few photos. If it ends well above the dotted
# baseline, images and labels are reaching the model together. A pipeline that muddled them would
# run just as fast, and stay near that line.
#
# **Predict.** The pipeline is parallel and works ahead. Does the model still wait?

# %%
plots.profile(fruit_run)

# %% [markdown]
# With camera-sized photos and a small model, expect mostly orange steps, with decoding by far the
# costliest stage. Look at the timeline: if the pipeline's lanes are full, the cores are already
# doing all they can, and no amount of working ahead will help. What helps then is to decode less
# often (`cache`, in lessons 05 and 06) or to decode less (lesson 11).
#
# ## Cassava: labels in a table
#
# Cassava keeps all its photos in one folder, and their labels in a CSV file.

# %%
rows = pd.read_csv(leaves.root / "train.csv")
rows.head(3)

# %% [markdown]
# There is nothing to list: the table already names every file. Given two columns,
# `from_tensor_slices` gives one pair for each row, so a path and its label travel together from
# the start. Give it paths and never pixels, since it keeps all that it is given in memory.


# %%
def table_pairs(rows):
    paths = [str(leaves.root / "train_images" / name) for name in rows["image_id"]]
    return tf.data.Dataset.from_tensor_slices((paths, rows["label"].to_numpy()))


table_pairs(rows).element_spec

# %% [markdown]
# Those are the same kind of pairs that step 2 made, so the rest of the pipeline needs no change.
# We hold out every fifth row of each class.

# %%
held_out = rows.groupby("label").cumcount() % 5 == 1
leaf_pairs = table_pairs(rows[~held_out]), table_pairs(rows[held_out])

leaf_batch = next(iter(make_batches(leaf_pairs[0], training=True)))
plots.samples(*leaf_batch, leaves.class_names, title=f"One batch: {leaves.description}")

# %% [markdown]
# **Predict.** These photos have a small fraction of the pixels of the fruit photos. Will the wait
# share be higher or lower?

# %%
leaf_run = train(leaves, *leaf_pairs, epochs=lab.pick(smoke=2, quick=6, full=lab.epochs))

# %%
plots.profile(leaf_run)

# %% [markdown]
# The baseline is much higher here, because one disease makes up most of the set. Only the part of
# the validation accuracy above it has been learned. A training line far higher means that the model
# is memorising its photos, which is no fault of the loader. (Real leaves are harder than the
# stand-in, and so small a model may barely pass the baseline on them.)
#
# Now compare the two profiles, minding their axes. The code is the same, but smaller photos cost
# less to decode, so expect shorter steps and a lower wait share. One pipeline can starve a model on
# one dataset, and keep up on the next.
#
# ### Exercise 04.3: a pipeline from someone else's table
#
# The CSV file at `table` has the columns `file` (a JPEG in `folder`) and `species` (a name, not a
# number), and is sorted by species. Both arguments are `Path`s. Build a training pipeline that gives
#
# - every row once an epoch, in batches of `batch_size`, with images of `size` by `size`;
# - as each label, the place of its species in alphabetical order, counting from 0;
# - a new order in every epoch, in which any row can come first.


# %% tags=["exercise"]
def table_dataset(table, folder, size, batch_size):
    # SOLUTION
    rows = pd.read_csv(table)
    paths = [str(folder / name) for name in rows["file"]]
    labels = np.unique(rows["species"], return_inverse=True)[1]

    def load(path, label):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.image.resize(image, (size, size)), label

    pairs = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    photos = pairs.map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return photos.batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("04.3", table_dataset)
# Stuck? Run labutils.hint("04.3")

# %% [markdown]
# ## The rule to remember
#
# **Pair each path with its label, shuffle, load in parallel, batch, prefetch. Count the files and
# look at a batch, because the worst faults raise no error.**
#
# You now have three loaders. [Lesson 05](05_race_and_profiler.ipynb) races them.

# %%
labutils.progress("04")
