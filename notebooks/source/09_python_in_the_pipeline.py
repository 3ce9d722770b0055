# %% [markdown]
# # 09 · Python inside the pipeline
#
# A forum question describes training on 3-D volumes, such as medical scans. TensorFlow has no
# ready-made augmentations for them, so the asker wrote four in NumPy and called them from `map`.
# Two things puzzled them:
#
# 1. A `print` in the mapped function appeared just once. **How often does the function run?**
# 2. Some runs used a quarter of the CPU and 30% of the GPU. Most used all of the CPU and 5% of the
#    GPU. **Why does the same code behave differently each time?**
#
# The one reply explained the `print`, and missed a bug that spoils the augmentation itself.
#
# **After this lesson you can**
#
# - tell which lines of a mapped function run once, and which run for every element;
# - call NumPy and SciPy from a pipeline, and predict whether parallel calls will help;
# - make augmentation both reproducible and fresh each epoch, with a fixed number of steps.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("09")

# %%
import io
import random
import sys
import time
from contextlib import redirect_stdout
from functools import partial

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import ndimage

from labutils import plots

# %% [markdown]
# ## Generated volumes
#
# This lesson uses neither set of photos: **all its data is generated**, in the next cells. A **volume** is an
# image with three axes, and its cells are called *voxels*. Each of ours holds a ball or a rod, with
# a chequered texture so that distortions show. Like the asker's, they are `float64`.

# %%
size = lab.pick(smoke=16, quick=32, full=48)
batch_size = lab.pick(smoke=4, quick=8, full=16)
steps = lab.pick(smoke=6, quick=12, full=12)  # batches in an epoch
cores = labutils.machine_report().cores
description = f"generated volumes, {size} voxels a side"


def generate(label, rng):
    z, y, x = np.indices((size,) * 3) / size - 0.5
    depth, height, width = [(0.3, 0.3, 0.3), (0.12, 0.42, 0.14)][label] * rng.uniform(0.8, 1.1, 3)
    inside = (z / depth) ** 2 + (y / height) ** 2 + ((x - rng.uniform(0.08, 0.18)) / width) ** 2 < 1
    return inside * (0.7 + 0.3 * np.sin(25 * x) * np.sin(25 * y))


# %%
all_labels = np.arange(9 * batch_size) % 2
all_volumes = np.stack([generate(c, np.random.default_rng(n)) for n, c in enumerate(all_labels)])
volumes, val_volumes = np.split(all_volumes, [6 * batch_size])
labels, val_labels = np.split(all_labels, [6 * batch_size])
pairs = tf.data.Dataset.from_tensor_slices((volumes, labels))
plots.samples(volumes[:, size // 2], labels, ["ball", "rod"], f"Middle slices: {description}")

# %% [markdown]
# Here are the four effects. Each takes a volume and `rng`, a source of random numbers. *Elastic
# distortion* pushes every voxel a little way, and smooths the pushes so that neighbours move
# together. `order` says how SciPy estimates values between voxels; 3, a cubic curve, is its default.


# %%
def add_noise(volume, rng):
    return volume + rng.normal(0, 0.1, volume.shape)


def flip(volume, rng):
    return volume[:, :, ::-1].copy()


def scale(volume, rng, order=3):
    factor = rng.uniform(0.75, 1.25)
    offset = (1 - factor) * (size - 1) / 2  # keeps the centre in place
    return ndimage.affine_transform(volume, factor * np.eye(3), offset, order=order)


def distort(volume, rng, order=3):
    pushes = ndimage.gaussian_filter(rng.normal(size=(3, *volume.shape)), size / 8, axes=(1, 2, 3))
    pushes *= size / 20 / pushes.std()
    return ndimage.map_coordinates(volume, np.indices(volume.shape) + pushes, order=order)


# %%
effects = {"noise": add_noise, "flip": flip, "scale": scale, "elastic": distort}
changed = [effect(volumes[0], np.random.default_rng(4)) for effect in effects.values()]
slices = [np.clip(volume[size // 2], 0, 1) for volume in [volumes[0], *changed]]
plots.samples(slices, ["original", *effects], title=f"The four effects: {description}")

# %% [markdown]
# ## Question 1: how often does the function run?
#
# As lesson 04 showed, `map` does not call your function for each element. It calls it once, with
# placeholders that have a shape but no values, and records each TensorFlow operation in a
# **graph**. That is **tracing** (nothing to do with the profiler's traces). From then on the graph
# **runs** for each element, without Python.
#
# Two operations let us watch. `tf.print` is a print that goes into the graph. `tf.numpy_function`
# is a door back to Python: each time the graph reaches it, it calls your function with NumPy arrays.
#
# **Predict.** Over two epochs of three elements, how often does each of the three lines act?

# %%
python_calls = []


def watched(number):
    print("print:", number)
    tf.print("tf.print:", number, output_stream=sys.stdout)
    tf.numpy_function(python_calls.append, [number], [])
    return number


three = tf.data.Dataset.range(3).map(watched)

# %% [markdown]
# That line appeared while the pipeline was being *built*, before any element was asked for, and
# `number` had no value. Now run it.

# %%
for _ in range(2):
    list(three)
print(f"numpy_function called Python {len(python_calls)} times.")
assert len(python_calls) == 6

# %% [markdown]
# So the first answer has two halves. **The Python function runs once. The graph that it leaves
# behind runs for every element of every epoch**, and with it each `numpy_function` in that graph.
#
# ## The bug that nobody noticed
#
# The asker wanted each effect on about half of the volumes, and tossed a coin for each with
# Python's `random`. Here is that design. We add a log of which effect touched which label.

# %%
log = []


def logged(name, volume, label):
    log.append((name, int(label)))
    return effects[name](volume, np.random)


def askers_augment(volume, label):
    for name in effects:
        if random.random() > 0.5:
            volume = tf.numpy_function(partial(logged, name), [volume, label], tf.float64)
    return tf.cast(volume, tf.float32), label


# %% [markdown]
# The asker's TensorFlow accepted this in silence. Since version 2.22 it prints a warning, once in a
# session, where it is easily lost among others. Here is how it begins.

# %%
with redirect_stdout(io.StringIO()) as printed:
    pairs.map(askers_augment)
print(printed.getvalue().removeprefix("WARNING: ").partition(" The ")[0] or "No warning this time.")

# %% [markdown]
# Why would that matter? Python's `random` starts differently each time a script is launched. We play
# three launches with three seeds, and give the volumes their numbers as labels, so that the log can
# tell them apart.
#
# **Predict.** In the grid of effects against volumes, what pattern should fair coins make?


# %%
def show_effects(axes, augment_pair, title):
    log.clear()
    list(tf.data.Dataset.from_tensor_slices((volumes[:16], np.arange(16))).map(augment_pair))
    grid = [[(name, number) in log for number in range(16)] for name in effects]
    axes.pcolormesh(grid, cmap="Blues", vmin=-0.1, vmax=1.3, edgecolors="white")
    axes.set(title=title, xlabel="volume", xticks=[], ylim=(4, 0))
    axes.set_yticks(np.arange(4) + 0.5, list(effects))


# %%
figure, panels = plt.subplots(1, 3, figsize=(8.5, 1.9))
for axes, launch in zip(panels, (3, 4, 5), strict=True):
    random.seed(launch)
    show_effects(axes, askers_augment, f"launch {launch}")
figure.suptitle("Dark: the effect was applied (generated volumes)", x=0.01, ha="left")
plt.show()

# %% [markdown]
# Stripes, where there should be a scatter. `random.random()` is plain Python, so the four coins
# were tossed **once, during tracing**. An effect that won is in the graph for every volume of every
# epoch, and one that lost is not in it at all. Launch 4 has no augmentation. Launch 5 flips every
# volume, which adds no more variety than flipping none. Nothing raises an error.
#
# The same goes for `np.random`, `time.time()` and any other Python value. The cure is to toss the
# coin somewhere that runs each time. One such place is inside the `numpy_function`.


# %%
def coins_in_python(volume, label):
    def toss_and_apply(volume, label):
        for name in effects:
            if random.random() < 0.5:
                volume = logged(name, volume, label)
        return volume

    return tf.numpy_function(toss_and_apply, [volume, label], tf.float64), label


show_effects(
    plt.subplots(figsize=(4.5, 1.6))[1], coins_in_python, "A coin for each generated volume"
)
plt.show()

# %% [markdown]
# That is the scatter that the asker meant.
#
# ## Question 2: why does CPU and GPU use differ between runs?
#
# Four frozen coins make 16 different pipelines, and each launch gets one of them. That matters if
# the effects differ in cost.


# %%
def milliseconds(effect):
    start = time.perf_counter()
    for volume in volumes[:8]:
        effect(volume, np.random)
    return 1000 * (time.perf_counter() - start) / 8


costs = {name: milliseconds(effect) for name, effect in effects.items()}
plots.bars(costs, "milliseconds per volume", f"The cost of each effect: {description}")

# %% [markdown]
# Expect the two effects that resample the volume to dwarf the others. Now for the asker's whole
# pipeline. They wanted a set number of batches an epoch, so they worked out how often to repeat
# the data. They also wrote 16 for the parallel calls and the prefetch buffer.


# %%
def askers_pipeline(launch):
    random.seed(launch)
    repeated = pairs.shuffle(len(pairs)).repeat(int(steps * batch_size / len(pairs)))
    return repeated.map(askers_augment, num_parallel_calls=16).batch(batch_size).prefetch(16)


# %% [markdown]
# We feed six launches to a simulated device: a sleep after each batch, a third as long as all the
# cores need to distort a batch. For each launch we note how busy the cores and the device are.
#
# **Predict.** When the CPU is busier, is the device busier too?


# %%
def usage(batches, step_seconds):
    start, cpu_start = time.perf_counter(), time.process_time()
    for _ in batches:
        time.sleep(step_seconds)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    return {"CPU": cpu / cores / wall, "simulated device": len(batches) * step_seconds / wall}


# %%
step_seconds = costs["elastic"] / 1000 * batch_size / min(cores, 16) / 3
busy = {}
for launch in range(6):
    log.clear()
    shares = usage(askers_pipeline(launch), step_seconds)
    frozen_in = ", ".join(name for name in effects if name in dict(log)) or "no effect"
    busy[f"launch {launch}: {frozen_in}"] = shares
axes = (100 * pd.DataFrame(busy).T).plot.barh(xlabel="% of the time busy", width=0.75)
axes.set(title=f"The same code, six launches: {description}", ylim=(5.6, -0.6))
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()

# %% [markdown]
# Look at the launches that drew "scale" or "elastic": the cores work hard and the device starves.
# With only cheap effects it is the other way round. That is the asker's symptom, from nothing but
# the frozen coins, and three launches in four get at least one of the two costly effects. We cannot
# rule out other causes on the asker's machine, such as another job, but none is needed.
#
# ## The shape that gets lost
#
# Tracing cannot see inside a `numpy_function`. You tell it the dtype that will come out, but it
# knows nothing of the shape, not even the number of axes.

# %%
shapeless = askers_pipeline(launch=5)
print("Before map:", pairs.element_spec[0].shape)
print("After map: ", shapeless.element_spec[0].shape)

# %% [markdown]
# A plain `fit` may get by, as recent versions of Keras look at the real batches. But any later stage
# that needs the shape during tracing fails, such as a resize.

# %%
try:
    shapeless.map(lambda batch, y: (tf.image.resize(batch, (8, 8)), y))
except ValueError as error:
    print(str(error).strip().splitlines()[-1].strip())

# %% [markdown]
# The error does not mention `numpy_function`, so remember the link. The cure is
# `tf.ensure_shape(tensor, shape)`, which tells the graph the shape and checks it on every element.
# (Lesson 04's `set_shape` only tells, so a mistake goes unseen.) Now we train a small 3-D CNN on
# launch 5, the costliest, and keep that run as our "before".


# %%
def volume_model():
    layers = [keras.Input((size,) * 3), keras.layers.Reshape((size, size, size, 1))]
    layers.append(keras.layers.AveragePooling3D(2))
    layers += [keras.layers.Conv3D(filters, 3, strides=2, activation="relu") for filters in (8, 16)]
    layers += [keras.layers.GlobalMaxPooling3D(), keras.layers.Dense(2, activation="softmax")]
    model = keras.Sequential(layers)
    loss = "sparse_categorical_crossentropy"
    model.compile(optimizer=keras.optimizers.Adam(0.01), loss=loss, metrics=["accuracy"])
    return model


# %%
def restore_shape(batch, batch_labels):
    return tf.ensure_shape(batch, (None, size, size, size)), batch_labels


validation = tf.data.Dataset.from_tensor_slices((val_volumes, val_labels)).batch(batch_size)
fit_options = {"epochs": lab.epochs, "profile": True, "validation_data": validation}
frozen = shapeless.map(restore_shape)
before = labutils.timed_fit(volume_model(), frozen, name="frozen coins, launch 5", **fit_options)
plots.profile(before, title=f"Before: {description}")

# %% [markdown]
# The profiler calls a `numpy_function` `PyFunc`, and cannot see inside it either. It shows that
# Python is the costly stage. To learn which line, time the functions by themselves, as we did above.
# (With 16 calls under way on fewer cores, batches can arrive in bursts, so some steps hardly wait.)
#
# ### Exercise 09.1: a door to Python that keeps the shape
#
# `function` takes a NumPy array, and returns one of the same shape and dtype. Call it on the tensor
# `volume`, so that it works inside `map` and the graph still knows the shape. The check tries
# several shapes and dtypes.


# %% tags=["exercise"]
def through_numpy(function, volume):
    # SOLUTION
    result = tf.numpy_function(function, [volume], volume.dtype)
    return tf.ensure_shape(result, volume.shape)
    # BLANK
    # result = tf.numpy_function(function, [volume], labutils.todo())
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("09.1", through_numpy)
# Stuck? Run labutils.hint("09.1")

# %% [markdown]
# ### Exercise 09.2: thaw the coin
#
# This should apply the NumPy `function` to a share `chance` of the volumes, and spend no time on
# the rest. It has two bugs. Write a version without them.
#
# ```python
# def faulty(function, volume, chance):
#     if random.random() > chance:
#         volume = tf.numpy_function(function, [volume], volume.dtype)
#     return volume
# ```
#
# You have seen one place for the coin. The other is the graph itself: `tf.random.uniform([])` is an
# operation, and tracing turns an `if` on a tensor into a branch that is chosen for each element.


# %% tags=["exercise"]
def sometimes(function, volume, chance):
    # SOLUTION
    if tf.random.uniform([]) < chance:
        volume = tf.ensure_shape(tf.numpy_function(function, [volume], volume.dtype), volume.shape)
    return volume
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("09.2", sometimes)
# Stuck? Run labutils.hint("09.2")

# %% [markdown]
# ## Which Python code runs in parallel?
#
# Parallel calls are threads, and Python's global lock, the GIL of lesson 02, lets only one thread
# run Python at a time. But much of NumPy, SciPy and OpenCV is compiled code that lets go of the
# lock while it works.
#
# **Predict.** Here is a flip written with Python loops. Which gains from parallel calls: this, or
# the SciPy distortion?


# %%
def flip_in_loops(volume, rng):
    flipped = np.empty_like(volume)
    for z, y, x in np.ndindex(volume.shape):
        flipped[z, y, x] = volume[z, y, size - 1 - x]
    return flipped


def mapped(effect, calls):
    def apply(volume, label):
        return tf.numpy_function(partial(effect, rng=np.random), [volume], tf.float64), label

    return pairs.take(2 * batch_size).map(apply, num_parallel_calls=calls)


# %%
repeats = lab.pick(smoke=1, quick=3, full=3)
entries = {
    f"{name}, {calls} at a time": mapped(effect, calls)
    for name, effect in [("Python loops", flip_in_loops), ("SciPy", distort)]
    for calls in (1, max(cores, 2))
}
plots.race(labutils.race(entries, repeats), f"Parallel calls on {cores} cores: {description}")

# %% [markdown]
# Compare within each pair (an "image" here is a volume). Expect SciPy to gain, up to the number of
# cores, and the loops to gain nothing or even lose. So keep the Python in a `numpy_function` thin:
# a few calls, each on a whole array. If you cannot, you need processes in place of threads, as
# `PyDataset(use_multiprocessing=True)` offers. The asker's `fit(workers=...)` never applied to a
# `tf.data` pipeline, and Keras 3 has removed it.
#
# ## Reproducible, and fresh each epoch
#
# We want two things of random augmentation. The same **seed**, the number that a random generator
# starts from, should give the same *run*, so that an experiment can be repeated. Yet each *epoch*
# should differ, or the model sees one fixed set of variations.
#
# First, all four coins and effects go into one plain function, which takes its random numbers from
# `rng` alone. `apply_seeded` gives each volume a generator of its own, made from a seed.


# %%
def augment(volume, rng, effects=effects):
    for effect in effects.values():
        if rng.random() < 0.5:
            volume = effect(volume, rng)
    return volume.astype(np.float32)


def apply_seeded(dataset, seeds, effects=effects):
    def in_python(volume, seed):
        return augment(volume, np.random.default_rng(seed), effects)

    def in_graph(pair, seed):
        result = tf.numpy_function(in_python, [pair[0], seed], tf.float32)
        return tf.ensure_shape(result, pair[0].shape), pair[1]

    return tf.data.Dataset.zip(dataset, seeds).map(in_graph, num_parallel_calls=tf.data.AUTOTUNE)


# %% [markdown]
# **Predict.** Here are four ways to seed. Which of them give both things?

# %%
few = pairs.take(12)


def numpy_seed():
    np.random.seed(0)  # one generator, which all the threads share
    in_python = partial(augment, rng=np.random)
    return few.map(lambda v, y: (tf.numpy_function(in_python, [v], tf.float32), y), 4)


def global_seed():
    keras.utils.set_random_seed(0)
    return apply_seeded(few, few.map(lambda *_: tf.random.uniform([], 0, 2**31, tf.int64)))


def position_as_seed():
    return apply_seeded(few, tf.data.Dataset.range(len(few)))


def stream_of_seeds():
    return apply_seeded(few, tf.data.Dataset.random(0, rerandomize_each_iteration=True))


# %%
def two_epochs(build):
    dataset = build()
    epochs = [[volume.numpy() for volume, _ in dataset] for _ in range(2)]
    tf.random.set_seed(None)  # leave no global seed behind
    return np.reshape(epochs, (2, len(few), -1))


def verdict(build):
    run, rerun = two_epochs(build), two_epochs(build)
    return {"reproducible": np.array_equal(run, rerun), "fresh": not np.array_equal(*run)}


ways = (numpy_seed, global_seed, position_as_seed, stream_of_seeds)
verdicts = pd.DataFrame({build.__name__: verdict(build) for build in ways}).T
assert verdicts.loc["stream_of_seeds"].all()
verdicts

# %% [markdown]
# - **`numpy_seed`** fixes the sequence of numbers, but not which thread takes which. That depends
#   on timing, so a match between two runs is luck.
# - **`global_seed`** is the trap. After `keras.utils.set_random_seed`, `tf.random` inside `map`
#   starts again with each pass, so every epoch replays the first. The same holds for
#   `tf.image.random_*`, and for a coin like the one in exercise 09.2.
# - **`position_as_seed`** is safe from thread timing, but a position gets the same seed each epoch.
# - **`stream_of_seeds`** hands each volume a seed *before* the threads start, and
#   `rerandomize_each_iteration=True` moves the stream on with each epoch. Use this one.
#
# The same stream serves TensorFlow's own operations. Use their **stateless** forms, such as
# `tf.random.stateless_uniform` and `tf.image.stateless_random_brightness`, whose result depends
# only on the `seed` that you pass. That seed is a pair of integers, so add `.batch(2)` to the
# stream.
#
# ## A fixed number of steps
#
# The asker wanted 1,000 batches of 16 an epoch. `int()` rounds the number of repeats down, so here
# is what their formula gives for datasets of several sizes.

# %%
for count in (400, 700, 9_000, 17_000):
    epoch = tf.data.Dataset.range(count).repeat(int(1000 * 16 / count)).batch(16)
    print(f"{count:>6,} volumes: {len(epoch):>5,} batches")

# %% [markdown]
# ### Exercise 09.3: exactly this many batches
#
# Return a dataset whose every epoch has exactly `steps` full batches, whether `dataset` holds too
# few elements for that or too many. Each epoch should come in a new random order, and no element
# should come again until all the others have had their turn. Try it before you read on, as the next
# section uses the same idea.


# %% tags=["exercise"]
def fixed_epoch(dataset, steps, batch_size):
    # SOLUTION
    return dataset.shuffle(len(dataset)).repeat().batch(batch_size).take(steps)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("09.3", fixed_epoch)
# Stuck? Run labutils.hint("09.3")

# %% [markdown]
# ## All of it together
#
# Repeat without end, and `take` an epoch's worth. (Or leave it endless, and pass `steps_per_epoch`
# to `fit`.) The shuffle needs the seed too. `AUTOTUNE` replaces the asker's 16, which suits one
# machine at best.


# %%
def mended_pipeline(effects, seed=0):
    one_epoch = pairs.shuffle(len(pairs), seed=seed).repeat().take(steps * batch_size)
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return apply_seeded(one_epoch, seeds, effects).batch(batch_size).prefetch(tf.data.AUTOTUNE)


# %% [markdown]
# Working coins make every launch cost the same: half of what launch 5 did, and more than the lucky
# launches that skipped the work. To go faster, the costly effects must get cheaper. A cubic
# estimate reads 64 voxels for each one that it writes, and a linear one (`order=1`) reads 8.

# %%
linear = effects | {"scale": partial(scale, order=1), "elastic": partial(distort, order=1)}
entries = {
    "frozen coins, launch 5": frozen,
    "a coin for each volume": mended_pipeline(effects),
    "and linear interpolation": mended_pipeline(linear),
}
plots.race(labutils.race(entries, repeats), f"One fix at a time: {description}")

# %% [markdown]
# Is the data still right? Seeds make that easy to ask: with the same seed, the cubic and linear
# pipelines make the same choices, so we can compare them voxel by voxel.


# %%
def first_epoch(dataset):
    return [np.concatenate(part) for part in zip(*dataset.as_numpy_iterator(), strict=True)]


cubic_volumes, cubic_labels = first_epoch(mended_pipeline(effects))
new_volumes, new_labels = first_epoch(mended_pipeline(linear))
assert new_volumes.shape == (steps * batch_size, size, size, size)
assert np.array_equal(new_labels, cubic_labels) and new_labels.mean() == labels.mean()
assert np.array_equal(new_volumes, first_epoch(mended_pipeline(linear))[0])
difference = np.sqrt(np.mean((new_volumes - cubic_volumes) ** 2))
print(f"Exactly {steps} batches, the classes in balance, and the same voxels when built again.")
print(f"Linear against cubic: {difference:.3f} (root mean square). The noise we add: 0.100.")

# %% [markdown]
# Linear interpolation blurs a little, so this speed-up does change the data. Here the change is
# smaller than the noise that we add on purpose. On scans with fine detail, look before you accept
# it. Finally, train and profile again.

# %%
after = labutils.timed_fit(volume_model(), mended_pipeline(linear), name="mended", **fit_options)
plots.profile(after, title=f"After: {description}")
pd.DataFrame([before.summary, after.summary])

# %% [markdown]
# Expect a shorter step. If the wait share is still high, Python is still the slow stage, and what
# remains is more cores or cheaper effects. Accuracy only shows that the model can learn from both:
# balls and rods are too easy, and too few, to say which augmentation is better. (Guessing scores 0.5.)
#
# ### Exercise 09.4: a volume and its mask
#
# Many scans are labelled with a **mask**: a second array that marks which voxels belong to, say, a
# tumour. If the volume is flipped or warped, its mask must move in just the same way, or the label
# no longer fits.
#
# `dataset` gives `(volume, mask)` pairs. `change(array, rng)` is a NumPy function that moves one
# array at random, and keeps its shape and dtype. Return the changed pairs, unbatched, so that
#
# - a volume and its mask get the same random numbers;
# - every pair gets new ones in every epoch, whatever the timing of the threads;
# - the same `seed` gives the same run, and another seed another;
# - the graph still knows both shapes.


# %% tags=["exercise"]
def seeded_augmentation(dataset, change, seed):
    # SOLUTION
    def in_python(array, own_seed):
        return change(array, np.random.default_rng(own_seed))

    def in_graph(array, own_seed):
        result = tf.numpy_function(in_python, [array, own_seed], array.dtype)
        return tf.ensure_shape(result, array.shape)

    def both(pair, own_seed):
        return in_graph(pair[0], own_seed), in_graph(pair[1], own_seed)

    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    return tf.data.Dataset.zip(dataset, seeds).map(both, num_parallel_calls=tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("09.4", seeded_augmentation)
# Stuck? Run labutils.hint("09.4")

# %% [markdown] tags=["solution"]
# The two arrays share a *seed*, and each makes its own generator from it. One generator for both
# would not do: it moves on as the volume draws from it, so the mask would get the next numbers.

# %% [markdown]
# ## The rule to remember
#
# **Python in a mapped function runs once, and only the graph runs for each element. Make every
# random choice in the graph or inside a `numpy_function`, from a seed that arrives with the element.**
#
# Next, [lesson 10](10_hugging_face_datasets.ipynb) meets a library that puts Python in your
# pipeline without your writing any.

# %%
labutils.progress("09")
