# %% [markdown]
# # 07 · Cassava: slow despite tf.data
#
# Someone on a forum, whom we call the *asker*, trains EfficientNetB3, a large pretrained CNN, on
# 21,397 photos of cassava leaves. Training crawls and the GPU sits idle, so they replace
# `ImageDataGenerator` with `tf.data`, parallel calls, prefetch and all. Nothing improves. The only
# reply says to check that TensorFlow sees the GPU. That is a good first step. What are the others?
#
# **After this lesson you can**
#
# - find what each stage of a pipeline costs, in time and in memory;
# - cache a set that is too large for memory, and give a model the pixel range it expects;
# - run a complete training, from the split to a saved model that you have checked.
#
# **About 45 minutes.** At the `full` scale, the last run adds up to 25 epochs on the whole set.

# %%
import labutils

lab = labutils.start_lesson("07")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
leaves = labutils.course_images("cassava", own=own_images)

# %%
import shutil
import time

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
import tensorflow as tf

from labutils import models, plots

# %% [markdown]
# ## First: is there a GPU at all?
#
# TensorFlow does not complain when it finds no GPU. It just uses the CPU.

# %%
machine = labutils.machine_report()
print("GPUs that TensorFlow sees:", tf.config.list_physical_devices("GPU"))
print("A matrix product runs on: ", tf.matmul(tf.eye(2), tf.eye(2)).device.split("device:")[-1])
print(machine.advice)

# %% [markdown]
# The asker never says what this prints, but their file paths show that they use Windows. There,
# TensorFlow has had no GPU support since 2.11, and older versions needed exactly the right CUDA
# libraries. So it is likely that the model ran on the CPU. A model of that size is then far slower
# than any loader, which would explain why a new loader changed nothing.
# That is an inference, which no cell here can prove. [Lesson 00](00_setup.ipynb) has the cures.
#
# Suppose that the GPU works. The pipeline now has to keep up with it, and it has four faults.
#
# ## The asker's pipeline
#
# The `full` scale uses the asker's settings: EfficientNetB3 with ImageNet weights, at 300 px. It
# needs a GPU. The other scales use a small CNN, which downloads nothing, and is quick enough on a
# CPU to play the part of a fast device. They shrink the shuffle buffer too. (The `full` scale has
# not yet been tried on a GPU, so this lesson quotes no figure from one.)

# %%
size = lab.pick(smoke=32, quick=64, full=300)
batch_size = lab.pick(smoke=4, quick=16, full=16)
buffer = lab.pick(smoke=16, quick=256, full=1024)
AUTOTUNE = tf.data.AUTOTUNE


def new_model():
    build = models.efficientnet_b3 if lab.name == "full" else models.small_cnn
    return build(len(leaves.class_names), size)


# %% [markdown]
# We hold out a fifth of the photos, and mix the paths once, as the asker's split does. The
# experiments use at most 1,600 training photos; the last run uses them all.


# %%
def mixed_pairs(images):
    order = np.random.default_rng(0).permutation(len(images))
    paths, labels = np.take(images.paths, order), np.take(images.labels, order)
    return tf.data.Dataset.from_tensor_slices((paths, labels))


train_leaves, validation_leaves = leaves.split(0.2)
pairs = mixed_pairs(train_leaves).take(1600)
plots.samples(leaves)

# %% [markdown]
# Here is the pipeline, rebuilt with its faults. In `augment`, `white` is the value of a white
# pixel, and the brightness moves by up to a tenth of it.
#
# **Predict.** Mark every line that you suspect, and then see how many you caught.


# %%
def load_as_asked(path, label, size=size):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    image = tf.cast(image, tf.float32) / 255
    return tf.image.resize(image, (size, size)), label


def augment(image, label, white=1.0):
    image = tf.image.random_flip_up_down(tf.image.random_flip_left_right(image))
    image = tf.image.random_brightness(image, 0.1 * white)
    image = tf.image.random_contrast(image, 0.9, 1.1)
    return tf.image.random_saturation(image, 0.9, 1.1), label


def as_asked(load, passes=None):  # None repeats for ever
    photos = pairs.map(load, num_parallel_calls=AUTOTUNE)
    # photos = photos.cache()
    photos = photos.map(augment, num_parallel_calls=AUTOTUNE)
    return photos.repeat(passes).shuffle(buffer).batch(batch_size).prefetch(AUTOTUNE)


# %% [markdown]
# Measure before you mend. An endless dataset needs `steps_per_epoch` to say when an epoch is over.

# %%
steps = -(-len(pairs) // batch_size)  # rounded up
name = f"as asked, {leaves.description}"
before = labutils.timed_fit(
    new_model(), as_asked(load_as_asked), 3, profile=True, name=name, steps_per_epoch=steps
)
print(before)
plots.profile(before)

# %% [markdown]
# If the steps have a good share of orange, the symptom is reproduced: a pipeline with every recommended
# setting, and a model that waits. If they are all blue, your cores keep up with this model, and the
# fixes below will speed up the loader but hardly the training. At `full` on a GPU, the printed
# line also says how busy the GPU was.
#
# ## What does each stage cost?
#
# The profile shows operations, all running at once and getting in each other's way. For a cleaner
# figure, give each stage its input ready-made, and time it alone. We use the asker's 300 px at
# every scale.
#
# **Predict.** Which stage costs most, and which comes second?

# %%
stages = {
    "read": tf.io.read_file,
    "decode": lambda data: tf.io.decode_jpeg(data, channels=3),
    "cast and divide": lambda image: tf.cast(image, tf.float32) / 255,
    "resize": lambda image: tf.image.resize(image, (300, 300)),
    "flips": lambda image: tf.image.random_flip_up_down(tf.image.random_flip_left_right(image)),
    "brightness": lambda image: tf.image.random_brightness(image, 0.1),
    "contrast": lambda image: tf.image.random_contrast(image, 0.9, 1.1),
    "saturation": lambda image: tf.image.random_saturation(image, 0.9, 1.1),
}

# %%
value, milliseconds = leaves.paths[0], {}
for name, stage in stages.items():
    alone = tf.data.Dataset.from_tensors(value).repeat(100).map(stage, num_parallel_calls=1)
    arrivals = [time.perf_counter() for _ in alone]
    value = next(iter(alone))  # the next stage's input
    megabytes = np.asarray(value.numpy()).nbytes / 1e6
    milliseconds[f"{name} (gives {megabytes:.2f} MB)"] = 1000 * np.median(np.diff(arrivals))
plots.bars(milliseconds, "milliseconds for one photo", f"Each stage alone: {leaves.description}")

# %% [markdown]
# Expect decoding to lead, and reading to cost next to nothing (this file is in the operating
# system's memory by now). Saturation is likely to be the costliest augmentation.
#
# The surprise is the **cast**, the change of dtype. It looks free, and can cost more than the
# resize. See how many megabytes it gives out. A `uint8` takes one byte and a `float32` four, so it
# makes the whole photo four times as large, just before the resize throws most of it away.
#
# ### Exercise 07.1: count the bytes
#
# Much of this lesson comes down to one multiplication. How many gigabytes (of 10⁹ bytes) do `count`
# colour images take, at `height` by `width`? `np.dtype("float32").itemsize` gives the bytes in one
# value.


# %% tags=["exercise"]
def gigabytes(count, height, width, dtype):
    # SOLUTION
    return count * height * width * 3 * np.dtype(dtype).itemsize / 1e9
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("07.1", gigabytes)
# Stuck? Run labutils.hint("07.1")

# %% [markdown]
# ## Fault 1: casting at full size
#
# `resize` accepts `uint8`, and gives `float32` anyway. So resize first, and divide the small image.


# %%
def load_resize_first(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (size, size)) / 255, label


for path, label in pairs.take(8):
    assert np.allclose(load_as_asked(path, label)[0], load_resize_first(path, label)[0], atol=1e-4)
print("Both orders give the same pixels.")

# %%
repeats = lab.pick(smoke=1, quick=3, full=3)
casts = {"as asked": as_asked(load_as_asked, 1), "resize first": as_asked(load_resize_first, 1)}
plots.race(labutils.race(casts, repeats), f"Fix 1, resize first: {leaves.description}")

# %% [markdown]
# Expect a modest gain, in line with the cast's share of the stage costs. A gain this small is easily
# lost in noise: if the whiskers overlap, the race alone has not proved it, and the stage costs
# are the better evidence.
#
# ## Fault 2: a buffer of pixels, after `repeat`
#
# The asker shuffles last, so the buffer holds finished images, and must be full before the first
# batch comes out. Shuffling the paths instead mixes the whole set, and holds only text. We measure
# both at 300 px: the wait for the first batch, and how much more memory Python then uses.


# %%
def start_up(batches):
    memory, start = psutil.Process().memory_info().rss, time.perf_counter()
    iterator = iter(batches)
    next(iterator)
    seconds, grown = time.perf_counter() - start, psutil.Process().memory_info().rss - memory
    return {"seconds to the first batch": seconds, "MB more in use": max(grown, 0) / 1e6}


def load_300(path, label):
    return load_as_asked(path, label, size=300)


# %%
shuffles = {
    "shuffle all the paths": pairs.shuffle(len(pairs)).repeat().map(load_300, AUTOTUNE),
    f"shuffle {buffer} images": pairs.map(load_300, AUTOTUNE).repeat().shuffle(buffer),
}
costs = pd.DataFrame({name: start_up(data.batch(batch_size)) for name, data in shuffles.items()})
for unit, row in costs.iterrows():
    plots.bars(row[::-1], unit, f"Fix 2, shuffle the paths: {leaves.description}")
for images in sorted({buffer, 1024}):
    print(f"{images:,} float32 images at 300 px are {images * 300 * 300 * 3 * 4 / 1e6:,.0f} MB")

# %% [markdown]
# The measured memory is rough, because a process reuses what it freed earlier and is slow to hand
# any back. The arithmetic is exact: the asker's buffer of 1,024 holds over a gigabyte. Moving the
# shuffle saves that and the slow start, but no work, so later steps are no faster.
#
# There is also `repeat` before `shuffle`, which blurs the epochs
# ([lesson 06](06_order_matters.ipynb)). We count the harm at the asker's true size, with numbers
# in place of their 17,117 training photos.

# %%
numbers = tf.data.Dataset.range(17_117)
for name, data in {
    "repeat → shuffle": numbers.repeat().shuffle(1024, seed=0),
    "shuffle → repeat": numbers.shuffle(1024, seed=0).repeat(),
}.items():
    first_epoch = next(iter(data.batch(17_117)))
    print(f"{name}: the first epoch misses {17_117 - len(np.unique(first_epoch))} photos")

# %% [markdown]
# The missed photos come in the next epoch, so the harm is small. But it is free to avoid: drop
# `repeat`, and `steps_per_epoch` goes with it.
#
# ## Fault 3: the cache is commented out
#
# The asker passes `cache=True` to their function, but the line that would use it is a comment. So
# each of their 25 epochs decodes every photo. Before you put that line back, work out what it would
# hold.

# %%
values = 21_397 * 300 * 300 * 3
needs = {
    "float32, as asked": values * 4 / 1e9,
    "uint8": values / 1e9,
    "(all of this machine's memory)": psutil.virtual_memory().total / 1e9,
}
plots.bars(needs, "GB", "A cache of all 21,397 real photos at 300 px")

# %% [markdown]
# (A GB here is 10⁹ bytes. Memory is sold in units of 2³⁰, which the first cell uses, so this bar
# reads a little higher.) As `float32`, the cache is more than most laptops or a free Colab machine have, which may be why the
# line was switched off. The photos had only 256 levels to begin with, so we round back to `uint8` for the
# cache, and cast after it. Round first, because a cast alone always cuts downwards.


# %%
def load_small(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.cast(tf.round(tf.image.resize(image, (size, size))), tf.uint8), label


def to_0_1(image, label):
    return augment(tf.cast(image, tf.float32) / 255, label)


def from_cache(photos, finish):
    photos = photos.shuffle(buffer).map(finish, num_parallel_calls=AUTOTUNE)
    return photos.batch(batch_size).prefetch(AUTOTUNE)


# %% [markdown]
# The cache changes fix 2. It freezes any shuffle of paths before it, so a buffer of images has to
# come back after it, to make each epoch new. But mixing the paths once before the cache is still
# worth doing, and we did: the classes are then spread out, so a modest buffer is enough. Its images
# are also a quarter of the size.

# %%
caches = {
    "resize first": casts["resize first"],
    "and a uint8 cache": lambda: from_cache(pairs.map(load_small, AUTOTUNE).cache(), to_0_1),
}
plots.race(labutils.race(caches, repeats), f"Fix 3, cache as uint8: {leaves.description}")

# %% [markdown]
# In later epochs only the augmentation is left, so expect this to be the largest gain. (Expect less
# at 300 px than at 64, because larger images cost more to augment.) Is it still the asker's data?

# %%
photos = pairs.map(load_small, num_parallel_calls=AUTOTUNE).cache()
for _ in photos:  # fill the cache, so that we check what it replays
    pass
worst = 0
for (new, new_label), (old, old_label) in zip(photos, pairs.map(load_as_asked), strict=True):
    assert new_label == old_label
    worst = max(worst, np.abs(new.numpy() - 255 * old.numpy()).max())
assert worst < 0.51
print(f"All {len(photos)} labels match, and no pixel is off by more than {worst:.2f} of 255.")

# %% [markdown]
# ## Fault 4: rescaling twice
#
# The last fault costs no time, so no stopwatch can find it. Dividing by 255 is a habit, but Keras's
# EfficientNet expects pixels from 0 to 255, and divides them itself in a `Rescaling` layer. Our
# small model begins with the same layer.
#
# **Predict.** What does the rest of the model receive?


# %%
def to_0_255(image, label):
    return augment(tf.cast(image, tf.float32), label, white=255.0)


model = new_model()
layers = getattr(model.layers[0], "layers", model.layers)  # EfficientNet is a model inside ours
rescaling = next(layer for layer in layers if isinstance(layer, keras.layers.Rescaling))
image = tf.cast(next(iter(photos))[0], tf.float32)

# %%
received = {"0 to 1 in, as asked": rescaling(image / 255), "0 to 255 in": rescaling(image)}
captions = [f"{name}: brightest {np.max(seen):.4f}" for name, seen in received.items()]
plots.samples(list(received.values()), captions, title=f"After Rescaling: {leaves.description}")

# %% [markdown]
# A black square: every pixel is under 0.004. The cure is to stop dividing. Note `white=255.0` in
# `to_0_255`: a brightness shift of 0.1 on pixels up to 255 would quietly do nothing.
#
# To see what the fault does to learning, we train on each range. The second run has all four fixes.

# %%
checked = mixed_pairs(validation_leaves).take(400).map(load_small, AUTOTUNE).batch(batch_size)
checked = checked.map(lambda images, labels: (tf.cast(images, tf.float32), labels)).cache()
dark = checked.map(lambda images, labels: (images / 255, labels))
epochs = lab.pick(smoke=2, quick=8, full=3)

twice = labutils.timed_fit(
    new_model(), from_cache(photos, to_0_1), epochs, name="rescaled twice", validation_data=dark
)
name = f"mended, {leaves.description}"
after = labutils.timed_fit(
    model, from_cache(photos, to_0_255), epochs, profile=True, name=name, validation_data=checked
)

# %%
commonest = np.bincount(train_leaves.labels).argmax()
baseline = np.mean(np.equal(validation_leaves.labels, commonest))
plots.learning_curves(twice, after, baseline=baseline, title=f"Fix 4: {leaves.description}")

# %% [markdown]
# The model that gets black squares may well learn all the same, and that is how the fault survives.
# The picture is faint but not gone, and batch normalisation, a layer in both models that rescales
# whatever reaches it, can stretch it back. Two runs differ a little by luck alone, so
# curves that lie close together show no harm. Pretrained weights have more to lose, since they were tuned for the full range; only the
# `full` scale measures that.
#
# Models differ, so look up each one: InceptionV3 wants -1 to 1, and does no rescaling of its own.
#
# ### Exercise 07.2: a loader that went dark
#
# A colleague shortened the asker's loader for the `uint8` cache, and now gets black images.


# %%
def faulty_photo(path, size):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    image = tf.image.convert_image_dtype(image, tf.float32)
    return tf.cast(tf.image.resize(image, (size, size)), tf.uint8)


print("Brightest pixel:", faulty_photo(leaves.paths[0], size).numpy().max())

# %% [markdown]
# Two of this lesson's faults hide in one of its lines, so look up any function that is new to you.
# Write a loader without those faults, which gives `uint8` from 0 to 255, at `size` by `size`.


# %% tags=["exercise"]
def small_photo(path, size):
    # SOLUTION
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.cast(tf.round(tf.image.resize(image, (size, size))), tf.uint8)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("07.2", small_photo)
# Stuck? Run labutils.hint("07.2")

# %% [markdown] tags=["solution"]
# `convert_image_dtype` casts *and* divides by 255, here at full size. The plain `cast` at the end
# does not multiply back, so everything under 1 became 0.

# %% [markdown]
# ## Before and after

# %%
plots.profile(after)
summaries = pd.DataFrame([before.summary, after.summary])
summaries.drop(columns=["first_epoch_s", "accuracy", "val_accuracy"])

# %% [markdown]
# Compare this profile with the first. Decoding should be gone, and the steps mostly blue. The model
# then sets the pace, and it is time to stop tuning the pipeline. If a fast GPU still waits, the
# augmentation is next, in [lesson 08](08_slow_augmentation.ipynb).
#
# ### Exercise 07.3: a set too large for memory
#
# `pairs` is sorted by class, and `load` gives `float32` images from 0 to 255, with their labels.
# Build one epoch of batches for EfficientNet, with no augmentation, so that
#
# - each photo is decoded once, and cached in the file `cache_file` at one byte a value;
# - no shuffle holds more than `buffer` images;
# - batches mix the classes all the same, and are new in every epoch.


# %% tags=["exercise"]
def big_set_batches(pairs, load, cache_file, buffer, batch_size):
    # SOLUTION
    def to_bytes(image, label):
        return tf.cast(tf.round(image), tf.uint8), label

    photos = pairs.shuffle(len(pairs)).map(load, num_parallel_calls=tf.data.AUTOTUNE)
    photos = photos.map(to_bytes).cache(cache_file)
    return photos.shuffle(buffer).batch(batch_size).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("07.3", big_set_batches)
# Stuck? Run labutils.hint("07.3")

# %% [markdown]
# ## A complete training run
#
# ### The split
#
# The classes are far from even. The asker splits at random, which leaves a rare class's share of
# the validation set to luck. `leaves.split` is **stratified**: it holds out a fifth of each class.

# %%
assert not set(train_leaves.paths) & set(validation_leaves.paths)
classes = len(leaves.class_names)
parts = {"training": train_leaves, "validation": validation_leaves}
counts = {name: np.bincount(part.labels, minlength=classes) for name, part in parts.items()}
counts = pd.DataFrame(counts, index=leaves.class_names)
counts.join((100 * counts / counts.sum()).round(1).add_suffix(" %"))

# %% [markdown]
# In the real set, 13,158 of the 21,397 photos show mosaic disease, so a model that always says so
# scores **61.5%**. That is the majority baseline, and the figure to beat.
#
# ### The cache
#
# Even as `uint8`, the whole set at 300 px takes 5.8 GB. So we cache in memory only what fits with
# plenty to spare, and otherwise in a file.


# %%
def cached(images):
    photos = mixed_pairs(images).map(load_small, num_parallel_calls=AUTOTUNE)
    needed, folder = len(images) * size * size * 3, lab.scratch()
    if needed < psutil.virtual_memory().available / 4:
        photos, place = photos.cache(), "cached in memory"
    elif needed < shutil.disk_usage(folder).free / 2:
        photos, place = photos.cache(str(folder / "photos")), "cached in a file"
    else:
        place = "no room for a cache"
    labels = [label for _, label in photos.as_numpy_iterator()]  # one whole pass fills the cache
    assert sorted(labels) == sorted(images.labels)
    print(f"{len(labels):,} photos, {needed / 1e6:,.0f} MB: {place}")
    return photos


# %%
training = from_cache(cached(train_leaves), to_0_255)
validation = cached(validation_leaves).batch(batch_size).prefetch(AUTOTUNE)

# %% [markdown]
# Validation is neither shuffled nor augmented. It stays `uint8`, which Keras casts for us.
#
# ### The callbacks
#
# The asker's training code was written for Keras 2, and three of its lines no longer run.

# %%
old_lines = {
    "Adam(lr=0.001)": lambda: keras.optimizers.Adam(lr=0.001),
    "weights in best.h5": lambda: keras.callbacks.ModelCheckpoint(
        "best.h5", save_weights_only=True
    ),
    "steps_per_epoch=1069.85": lambda: model.fit(
        as_asked(load_as_asked), steps_per_epoch=21_397 * 0.8 / 16, shuffle=False, verbose=0
    ),
}
for line, attempt in old_lines.items():
    try:
        attempt()
    except (TypeError, ValueError) as error:
        print(f"{line}\n    {type(error).__name__}: {error}")

# %% [markdown]
# In Keras 3, write `learning_rate=`, end a weights file's name with `.weights.h5`, and give a whole
# number of steps, or none.
#
# A **callback** is an object that `fit` calls as it goes, such as after each epoch. These three
# keep the best weights so far, cut the learning rate when progress pauses, and stop the training
# when the pause goes on. `patience` is how many epochs without progress each will put up with. They
# watch the validation loss, since accuracy can sit at the baseline for several epochs while the
# model learns.

# %%
best_weights = lab.folder / "best.weights.h5"


def new_callbacks():  # they remember the best score so far, so each run needs its own
    return [
        keras.callbacks.ModelCheckpoint(
            best_weights, monitor="val_loss", save_best_only=True, save_weights_only=True
        ),
        keras.callbacks.ReduceLROnPlateau(monitor="val_loss", factor=0.3, patience=2),
        keras.callbacks.EarlyStopping(monitor="val_loss", patience=5, restore_best_weights=True),
    ]


# %%
final_model, most_epochs = new_model(), lab.pick(smoke=2, quick=25, full=25)
options = {"callbacks": new_callbacks(), "verbose": lab.pick(smoke=0, quick=0, full=2)}
run = labutils.timed_fit(final_model, training, most_epochs, validation_data=validation, **options)

history = run.epochs
print(f"{len(history)} of {most_epochs} epochs ran; the best was {history['val_loss'].idxmin()}.")
print("Learning rates:", ", ".join(f"{rate:.2g}" for rate in history["learning_rate"].unique()))
plots.learning_curves(run, baseline=baseline, title=f"The complete run: {leaves.description}")

# %% [markdown]
# When the training loss keeps falling and the validation loss does not, the model has begun to
# learn its photos by heart, and more epochs will not help. Thanks to `restore_best_weights`, we now hold the best epoch's model
# and not the last one's. The asker leaves that out, and so saves the last.
#
# ### Better than always saying "mosaic"?
#
# A **confusion matrix** counts the photos by true class (rows) and by the model's answer
# (columns). A perfect model fills the diagonal. The baseline fills one column, and on Cassava
# scores 61.5%, give or take the rounding of the split.

# %%
truth = np.concatenate([labels for _, labels in validation.as_numpy_iterator()])
chances = final_model.predict(validation, verbose=0)
answers = {"Always the commonest": np.full_like(truth, commonest), "Our model": chances.argmax(1)}

figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True)
for axes, (name, answer) in zip(panels, answers.items(), strict=True):
    matrix = tf.math.confusion_matrix(truth, answer, classes).numpy()
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1.6)
    for row, column in np.argwhere(matrix):
        axes.text(column, row, matrix[row, column], ha="center", va="center")
    axes.set(title=f"{name}: {np.mean(answer == truth):.1%} right", xlabel="class answered")
    axes.set_xticks(range(classes))
names = [f"{name}  {number}" for number, name in enumerate(leaves.class_names)]
panels[0].set_yticks(range(classes), names, parse_math=False)
figure.suptitle(f"Validation photos, shaded by row: {leaves.description}", parse_math=False)
plt.show()

# %% [markdown]
# Read the right-hand matrix row by row: a model can beat the baseline and still miss most cases of
# a rare disease. The stand-in is far easier than real leaves, on which the small model may do
# little better than the baseline. And since these photos also chose the best epoch, the score is a
# little hopeful. For a figure to publish, hold out a third set.
#
# ### Save it, and prove that it loads
#
# A `.keras` file holds the layers as well as the weights. The rescaling is one of those layers, so
# whoever loads the model gives it plain pixels from 0 to 255.

# %%
saved = lab.folder / "cassava.keras"
final_model.save(saved)
reloaded = keras.models.load_model(saved)

first_batch = next(iter(validation))[0]
assert np.allclose(reloaded.predict_on_batch(first_batch), chances[:batch_size], atol=0.01)
reloaded.load_weights(best_weights)
assert all(map(np.array_equal, reloaded.get_weights(), final_model.get_weights()))
print(f"{saved.as_posix()} gives the same answers, and has the best epoch's weights.")

# %% [markdown]
# ### Exercise 07.4: callbacks that watch accuracy
#
# The asker's callbacks watch `val_accuracy`, where more is better. Write them for Keras 3, as a
# list. They should keep the best epoch's weights in a file in `folder` (a `Path`), cut the learning
# rate after 2 epochs without a gain, stop after 5, and leave the model with its best weights. The
# check plays them a made-up run, and watches what they do.


# %% tags=["exercise"]
def accuracy_callbacks(folder):
    # SOLUTION
    watch = {"monitor": "val_accuracy", "mode": "max"}
    return [
        keras.callbacks.ModelCheckpoint(
            folder / "best.weights.h5", save_best_only=True, save_weights_only=True, **watch
        ),
        keras.callbacks.ReduceLROnPlateau(factor=0.3, patience=2, **watch),
        keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True, **watch),
    ]
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("07.4", accuracy_callbacks)
# Stuck? Run labutils.hint("07.4")

# %% [markdown]
# ## The rule to remember
#
# **Check the device first. Then shrink each photo as early as you can, count the bytes before you
# buffer or cache it, and rescale exactly once.**
#
# In [lesson 08](08_slow_augmentation.ipynb), the augmentation is the slow part.

# %%
labutils.progress("07")
