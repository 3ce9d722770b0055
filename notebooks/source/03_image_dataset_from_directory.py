# %% [markdown]
# # 03 · image_dataset_from_directory
#
# Keras's recommended loader turns a folder into batches with one call, and decodes on every core.
# Is that enough to keep a model fed? And can you trust the split and the labels that it gives you?
#
# **After this lesson you can**
#
# - load images with it from class folders and from a CSV, and say what a `tf.data.Dataset` is;
# - use `cache` and `prefetch`, and tell beforehand whether the cache will fit;
# - make a validation split that does not leak;
# - prove that every image has the label that the CSV gives it.
#
# **About 40 minutes.**

# %%
import labutils

lab = labutils.start_lesson("03")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)
leaves = labutils.course_images("cassava", own=own_images)

# %%
import io
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from keras.utils import image_dataset_from_directory

from labutils import models, plots

keras.utils.set_random_seed(0)
size = (lab.image_size, lab.image_size)

# %% [markdown]
# ## From folders: Date Fruit
#
# As in lesson 02, each subfolder is a class. `subset="both"` returns the training and validation
# sets from one call. The files are shuffled before they are split, and `seed`, the number that the
# random choices start from, makes that shuffle the same in every run.

# %%
options = {"image_size": size, "batch_size": lab.batch_size, "validation_split": 0.2}
fruit_train, fruit_val = image_dataset_from_directory(fruit.root, subset="both", seed=0, **options)
fruit_classes = fruit_train.class_names

# %% [markdown]
# That was quick, because no photo has been opened yet. Each result is a **`tf.data.Dataset`**: a
# recipe for a stream of *elements*, which runs only when you loop over it. Here an element is one
# batch, and the recipe is: shuffle the file names, read, decode, resize, batch, work ahead.
#
# A dataset knows the shape and type of its elements before it has made any.

# %%
print("Batches:", len(fruit_train))
for name, spec in zip(["Images: ", "Labels: "], fruit_train.element_spec, strict=True):
    print(name, spec.shape, spec.dtype.name)

# %% [markdown]
# `None` is the batch size, left open because the last batch may be shorter. Unlike lesson 02's
# flow, a dataset has no `[index]`, and a `for` loop over it ends after one epoch. Each new loop
# runs the recipe again from the start. `next(iter(...))` runs it as far as the first batch.

# %%
images, labels = next(iter(fruit_train))
plots.samples(images, labels, fruit_classes, title=f"From folders: {fruit.description}")

# %% [markdown]
# ## Train it and profile it
#
# We need the majority baseline again. The loader lists its files in `file_paths`, so we can look
# their labels up without decoding anything.


# %%
def labels_of(dataset, image_set):
    label_of = dict(zip(map(Path, image_set.paths), image_set.labels, strict=True))
    return np.array([label_of[Path(path)] for path in dataset.file_paths])


def majority_baseline(train, val, image_set):
    commonest = np.bincount(labels_of(train, image_set)).argmax()
    return np.mean(labels_of(val, image_set) == commonest)


# %% [markdown]
# **Predict.** This loader runs in TensorFlow's C++ code, on several threads and with no GIL to
# share. Will the model still wait?

# %%
from_files = labutils.timed_fit(
    models.course_cnn(len(fruit_classes), lab.image_size),
    fruit_train,
    epochs=lab.pick(smoke=2, quick=5, full=5),
    validation_data=fruit_val,
    profile=True,
    name="from files",
)
print(from_files)
plots.profile(from_files, title=f"image_dataset_from_directory on {fruit.description}")

# %% [markdown]
# Two things differ from lesson 02's profile. The stages have names, because TensorFlow runs them
# itself: expect decoding to dwarf the rest. And in the timeline, several threads work at once.
#
# Yet with camera-sized photos and a few cores, the steps are still mostly orange. The cores are all
# busy, so the only way forward is to give them less to do.
#
# ## Decode once: cache and prefetch
#
# A dataset's methods each return a *new* dataset with one more stage, and leave the old one as it
# was. Two of them follow this loader in nearly every tutorial.
#
# - **`cache()`** keeps the elements as they pass in the first epoch. Later epochs replay them, and
#   skip every stage before the cache.
# - **`prefetch(n)`** makes up to `n` elements ahead while the model trains. With
#   `tf.data.AUTOTUNE`, TensorFlow chooses `n`. It overlaps work, but removes none.
#
# The cache holds decoded pixels, so the size of the files does not matter. Work out what it needs
# before you add one: height × width × 3 colours × 4 bytes for each `float32` image.


# %%
def cache_megabytes(count, side):
    return count * side * side * 3 * 4 / 1e6


needed = cache_megabytes(len(fruit), lab.image_size)
print(f"These {len(fruit):,} photos at {lab.image_size} px: {needed:,.1f} MB")
print(f"All 21,397 Cassava photos at 224 px: {cache_megabytes(21_397, 224):,.0f} MB")

# %% [markdown]
# The second would crash many a laptop, or a Colab session. Given a file name, `cache` stores the
# elements on disk instead, so we do that above 2 GB.
#
# **Predict.** We train a new model on the cached data, for more epochs. Which epochs get faster?


# %%
def cached(dataset):
    file_name = "" if needed < 2000 else str(lab.scratch() / "cache")  # "" means in memory
    return dataset.cache(file_name).prefetch(tf.data.AUTOTUNE)


cached_train, cached_val = cached(fruit_train), cached(fruit_val)

# %%
from_cache = labutils.timed_fit(
    models.course_cnn(len(fruit_classes), lab.image_size),
    cached_train,
    epochs=lab.pick(smoke=3, quick=15, full=15),
    validation_data=cached_val,
    name="cached",
)
plots.epoch_times(from_files, from_cache, title=f"Training on {fruit.description}")

# %% [markdown]
# The first epoch is still slow, because it fills the cache and builds the model's graph. After that
# the orange should all but vanish. The credit goes to `cache`: the loader already ended in a
# `prefetch`, and stalled all the same. Did both models learn, and is the data unchanged?

# %%
baseline = majority_baseline(fruit_train, fruit_val, fruit)
plots.learning_curves(from_files, from_cache, title=fruit.description, baseline=baseline)

# %%
for fresh, replayed in zip(fruit_val, cached_val, strict=True):
    assert all(map(np.array_equal, fresh, replayed))
print("The cached validation batches have the same pixels and labels.")
for epoch in (1, 2):
    first_labels = [labels.numpy()[:8] for _, labels in cached_train.take(2)]
    print(f"Cached training labels, pass {epoch}:", *first_labels)

# %% [markdown]
# Expect both solid accuracy lines to rise above the baseline. A cache does not make an epoch teach
# more; it lets you afford more epochs.
#
# The last two lines show the catch. The loader shuffles *before* our cache, so every epoch now
# replays the same batches in the same order. That is fine for validation and not ideal for
# training. [Lesson 06](06_order_matters.ipynb) mends it.
#
# ### Exercise 03.1: decode each photo once
#
# Return a dataset that gives the same batches as `dataset`, but decodes each photo only once,
# however many epochs you read. The check counts the decodes.


# %% tags=["exercise"]
def decoded_once(dataset):
    # SOLUTION
    return dataset.cache().prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("03.1", decoded_once)
# Stuck? Run labutils.hint("03.1")

# %% [markdown]
# ## The split that leaks
#
# Much code makes the two sets with two calls, `subset="training"` and `subset="validation"`. Each
# call lists the files, shuffles the list, and takes its own end of it: the first four fifths, or
# the last fifth. Neither knows about the other. A validation photo that is also trained on is a
# **leak**: the model has seen the answer, so the score flatters it.


# %%
def inspect_split(for_training, for_validation):
    load = partial(image_dataset_from_directory, fruit.root, **options)
    with redirect_stdout(io.StringIO()):  # each call would print the same counts again
        train = load(subset="training", **for_training)
        val = load(subset="validation", **for_validation)
    return {
        "validation photos": len(val.file_paths),
        "also in training": len(set(val.file_paths) & set(train.file_paths)),
        "classes in validation": len(set(labels_of(val, fruit))),
    }


# %% [markdown]
# **Predict.** Keras refuses a shuffled split with no `seed`, but it accepts all four of these
# without a warning. Which are sound?

# %%
splits = {
    "same seed": inspect_split({"seed": 0}, {"seed": 0}),
    "different seeds": inspect_split({"seed": 0}, {"seed": 1}),
    "same seed, validation unshuffled": inspect_split({"seed": 0}, {"seed": 0, "shuffle": False}),
    "neither shuffled": inspect_split({"shuffle": False}, {"shuffle": False}),
}
assert splits["same seed"]["also in training"] == 0
pd.DataFrame(splits).T

# %% [markdown]
# Only the first. With different seeds, the calls cut two different lists, and about four fifths of
# the validation photos are trained on. The third row looks careful, and was right for lesson 02's
# flow. Here `shuffle=False` also turns off the shuffle *before the split*, so it leaks just as
# badly. The last row has no leak, but validates only on the classes that sort last.
#
# Even the sound split is random and not stratified, so a small validation set can miss a class.
#
# ### Exercise 03.2: too good to be true
#
# Someone wanted their validation photos in a fixed order, to match predictions to file names. Their
# validation accuracy jumped, and they were delighted.
#
# ```python
# common = dict(image_size=size, batch_size=batch_size, validation_split=0.25, seed=7)
# train = image_dataset_from_directory(folder, subset="training", **common)
# val = image_dataset_from_directory(folder, subset="validation", shuffle=False, **common)
# ```
#
# Return `(train, val)` with a random quarter held out, no leak, and the validation photos in the
# same order every epoch. `size` is a pair, (height, width).


# %% tags=["exercise"]
def sound_split(folder, size, batch_size):
    # SOLUTION
    return image_dataset_from_directory(
        folder, image_size=size, batch_size=batch_size, validation_split=0.25, subset="both", seed=7
    )
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("03.2", sound_split)
# Stuck? Run labutils.hint("03.2")

# %% [markdown] tags=["solution"]
# `subset="both"` shuffles one list once and cuts it in two. After that it reshuffles only the
# training part, so the validation photos always come in the order of `val.file_paths`.

# %% [markdown]
# ## From a CSV: Cassava
#
# This loader has no `flow_from_dataframe`. What it has is `labels=`, a plain list with no file
# names in it. Keras sorts the files by name **as text**, so that `100.jpg` comes before `23.jpg`,
# and gives the first file the first label. It checks only that the two lists are equally long.

# %%
table = pd.read_csv(leaves.root / "train.csv")
folder = leaves.root / "train_images"
print("The CSV is in Keras's order:", list(table["image_id"]) == sorted(table["image_id"]))


def leaf_sets(labels):
    return image_dataset_from_directory(
        folder, labels=list(labels), subset="both", seed=0, verbose=False, **options
    )


# %% [markdown]
# If that says `True`, passing the label column as it stands happens to work. It stops working on
# the day that someone shuffles the table, sorts it or merges it with another, so we shuffle it now.
#
# The safe way does not depend on the order of the rows. List the files as Keras will, and look up
# each one's label by its name.

# %%
table = table.sample(frac=1, random_state=0)
by_row = leaf_sets(table["label"])

names = sorted(path.name for path in folder.glob("*.jpg"))
by_name = leaf_sets(table.set_index("image_id").loc[names, "label"])

# %% [markdown]
# Neither raised an error, and few of us can tell leaf diseases apart by eye. We need a proof that
# does not rest on what we believe about Keras's order.
#
# So we go by the pixels. We load each row's photo ourselves, and note a *hash* of it (a number that
# serves as its fingerprint) with that row's label. Every (image, label) pair from a loader must be
# among those. On the whole real set this takes a few minutes.


# %%
def fingerprint(image):
    return hash(image.numpy().tobytes())


true_pairs = set()
with tf.device("CPU"):  # where the loader runs; a GPU would round differently
    for name, label in zip(table["image_id"], table["label"], strict=True):
        photo = tf.io.decode_image(tf.io.read_file(str(folder / name)), channels=3)
        true_pairs.add((fingerprint(tf.image.resize(photo, size)), label))


# %%
def share_mislabelled(train, val):
    pairs = train.concatenate(val).unbatch()
    return np.mean([(fingerprint(image), int(label)) not in true_pairs for image, label in pairs])


# %% [markdown]
# **Predict.** With the rows shuffled, what share of the photos get a wrong label?

# %%
wrong_by_row, wrong_by_name = share_mislabelled(*by_row), share_mislabelled(*by_name)
print(f"Labels in the order of the rows: {wrong_by_row:.0%} of {len(table):,} photos are wrong")
print(f"Labels looked up by file name:   {wrong_by_name:.0%} of {len(table):,} photos are wrong")
assert wrong_by_name == 0

# %% [markdown]
# By row, a label is right only by chance, which with one dominant class is fairly often. The fault
# is hard to spot in training: a model can still reach the majority baseline on such labels, and so
# it merely looks weak.
#
# One more trap hides in `leaf_sets`. Keras shuffles the list that you pass as `labels` **in
# place**, so a second call with the same list gets it in the wrong order. `list(labels)` gives each
# call a copy.
#
# With the labels proven, we can look, train and profile. The loader's `class_names` are now only
# "0", "1" and so on, so we take the names from `leaves`.

# %%
leaf_train, leaf_val = by_name
images, labels = next(iter(leaf_train))
plots.samples(images, labels, leaves.class_names, title=f"From a CSV: {leaves.description}")

# %%
leaf_run = labutils.timed_fit(
    models.course_cnn(len(leaves.class_names), lab.image_size),
    leaf_train,
    epochs=lab.pick(smoke=2, quick=8, full=5),
    validation_data=leaf_val,
    profile=True,
    name="from files",
)
baseline = majority_baseline(leaf_train, leaf_val, leaves)
plots.learning_curves(leaf_run, title=leaves.description, baseline=baseline)

# %%
print(leaf_run)
plots.profile(leaf_run, title=f"image_dataset_from_directory on {leaves.description}")

# %% [markdown]
# As in lesson 02, only the solid line's distance above the baseline counts. Compare the decoding
# bar with the fruit's: smaller files cost far less a step. That bar may be longer than a whole
# step, because it adds up all the threads.
#
# Whether that is cheap *enough* depends on your model and cores, and the first panel tells you.
# Little orange beside full decoding lanes means that the loader is only just keeping up: on a
# faster device, the model would wait.
#
# ### Exercise 03.3: a table of your own
#
# `folder` holds photos named by number, such as `23.jpg` and `100.jpg`. `table` has the integer
# columns `id` and `label`. Its rows are in no order, and a few are for photos that have since been
# deleted. Return `(train, val)`, with a quarter held out and every label right.


# %% tags=["exercise"]
def split_from_table(table, folder, size, batch_size):
    # SOLUTION
    label_of = dict(zip(table["id"], table["label"], strict=True))
    names = sorted(path.name for path in Path(folder).glob("*.jpg"))
    return image_dataset_from_directory(
        folder,
        labels=[label_of[int(Path(name).stem)] for name in names],
        image_size=size,
        batch_size=batch_size,
        validation_split=0.25,
        subset="both",
        seed=0,
    )
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("03.3", split_from_table)
# Stuck? Run labutils.hint("03.3")

# %% [markdown]
# ## The same photo, different pixels
#
# To shrink a photo, a loader must make one pixel out of many. The rule for that is the
# **interpolation**. `"nearest"` copies one pixel, `"bilinear"` blends the four closest, and
# `"area"` averages all that the new pixel covers. `ImageDataGenerator` defaults to the first and
# this loader to the second, so swapping loaders changes your data.
#
# **Predict.** Which gives the smoothest picture? And do all three give the same **dtype**, the type
# of number that a pixel is stored as?

# %%
pictures, captions = [], []
one_by_one = {"labels": None, "batch_size": None, "shuffle": False, "verbose": False}
for rule in ("nearest", "bilinear", "area"):
    photos = image_dataset_from_directory(folder, image_size=size, interpolation=rule, **one_by_one)
    picture = next(iter(photos)).numpy()
    pictures.append(picture)
    captions.append(f"{rule}: {picture.dtype}, {picture.nbytes / 1000:.0f} kB")
plots.samples(pictures, captions, title=f"One photo, resized three ways: {leaves.description}")

# %% [markdown]
# When a photo shrinks this much, `"nearest"` and `"bilinear"` both ignore most of it, and fine
# detail turns into speckle. `"area"` is smooth, but has to read every pixel. Whichever you choose,
# use the same one when the model is put to work.
#
# Now read the captions. Blending gives fractions, which need `float32`. `"nearest"` only copies, so
# it keeps the file's `uint8`: whole numbers from 0 to 255, in one byte and not four. That one
# argument makes a cache four times smaller, which matters when
# [lesson 05](05_race_and_profiler.ipynb) sets up a fair race.
#
# ## Before you use it on your own files
#
# | In your folder | What this loader does |
# |---|---|
# | Anything but `.jpg`, `.jpeg`, `.png`, `.bmp` and `.gif`, such as `.webp` or `.tif` | Skips it, silently. |
# | `__MACOSX` beside the classes | Makes it a class, which can shift the other labels. |
# | `.ipynb_checkpoints` inside a class | Loads the copies in it, which can land on both sides of the split. |
# | A phone photo with an EXIF tag that says which way is up | Ignores the tag, so the photo may lie on its side. |
# | A damaged file | Stops in mid-epoch, with an error that does not name the file. |
#
# Check `class_names` and the "Found ... files" line against `labutils.open_images(folder)`, whose
# `.skipped` names each file that it left out.
#
# ## The rule to remember
#
# **Split with `subset="both"`, look labels up by file name and prove them, and cache when the
# decoded pixels fit. Using every core is no cure for decoding everything again.**
#
# This loader fixes the order of its stages, and you can only add to the end. In
# [lesson 04](04_tf_data_from_files.ipynb) you build the stages yourself.

# %%
labutils.progress("03")
