# %% [markdown]
# # 06 · Order matters: shuffle, cache, repeat, batch, prefetch
#
# Lesson 05's benchmark puts `cache` after `shuffle`. Its pipeline is fast, and shuffles only once.
# A forum question puts `repeat` before `shuffle` and has no cache. Its pipeline is slow, and its
# epochs skip photos. Neither raises an error. Which order is right, and how could you tell?
#
# **After this lesson you can**
#
# - predict which photo lands in which batch, for any order of the stages;
# - spot a shuffle that does not mix, a frozen augmentation, a split that leaks and a stale cache;
# - say when a `map` over batches, or a `prefetch`, gains anything.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("06")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)

# %%
import hashlib
import itertools
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf

from labutils import models, plots

# %% [markdown]
# ## Four stages, 24 orders
#
# Each stage sees only what the stage before it hands over.
#
# | Stage | What it does with the elements that reach it |
# |---|---|
# | `shuffle(n)` | holds `n` in a **buffer**, gives out a random one, and refills the gap |
# | `cache()` | records them on the first pass and then replays the record, so nothing before it runs again |
# | `repeat(n)` | starts everything before it again, for `n` passes in all |
# | `batch(n)` | stacks `n` neighbours into one element |
#
# To watch them, we use the numbers 0 to 9 in place of ten photos, and note every load.

# %%
loads = []


def ten_photos():
    for number in range(10):
        loads.append(number)
        yield number


numbered = tf.data.Dataset.from_generator(ten_photos, output_signature=tf.TensorSpec((), tf.int32))
stages = {
    "shuffle": lambda data: data.shuffle(10, seed=4),
    "cache": lambda data: data.cache(),
    "repeat": lambda data: data.repeat(3),  # three epochs
    "batch": lambda data: data.batch(4),
}

# %% [markdown]
# `play` chains the stages in a given order, reads all three epochs, and looks for four faults.
# `draw` only draws the result.


# %%
def play(order):
    loads.clear()
    data = numbered
    for name in order:
        data = stages[name](data)
    batches = [batch.tolist() for batch in data.as_numpy_iterator()]
    epochs = np.concatenate(batches).reshape(3, 10)
    faults = {
        "frozen": (epochs == epochs[0]).all(),
        "unmixed": all((np.diff(batch) % 10 == 1).all() for batch in batches),
        "blurred": any(len(set(epoch)) < 10 for epoch in epochs),
        f"{len(loads)} loads": len(loads) > 10,
    }
    return batches, ", ".join(name for name, found in faults.items() if found) or "RIGHT"


# %%
def draw(orders):
    played = [play(order) for order in orders]
    grid = np.array([np.concatenate(batches) for batches, _ in played])
    _, axes = plt.subplots(figsize=(10, 0.7 + 0.28 * len(orders)))
    axes.imshow(grid, cmap="Blues", vmin=-2, vmax=14, aspect="auto")
    for (row, column), number in np.ndenumerate(grid):
        axes.text(column, row, number, ha="center", va="center", size=8)
    for row, (batches, faults) in enumerate(played):
        ends = np.cumsum([len(batch) for batch in batches]) - 0.5
        axes.vlines(ends, row - 0.5, row + 0.5, color="white", linewidth=5)
        axes.axhline(row + 0.5, color="white", linewidth=4)
        axes.text(30, row, faults, va="center", weight="bold" if faults == "RIGHT" else None)
    axes.vlines([9.5, 19.5], -0.5, len(orders) - 0.5, color="C3", linewidth=1)
    axes.set_xticks([4.5, 14.5, 24.5], ["epoch 1", "epoch 2", "epoch 3"])
    axes.set_yticks(range(len(orders)), [" → ".join(order) for order in orders])
    axes.set_title("Which photo lands in which batch (white gaps part the batches)")
    plt.show()


# %% [markdown]
# **Predict.** Which of these five orders loads each photo once, and gives every photo once an
# epoch, with new neighbours each time?

# %%
draw(
    [
        ("shuffle", "cache", "batch", "repeat"),  # the benchmark
        ("cache", "batch", "shuffle", "repeat"),
        ("cache", "repeat", "shuffle", "batch"),  # the forum question, if it had a cache
        ("shuffle", "batch", "repeat", "cache"),
        ("cache", "shuffle", "batch", "repeat"),
    ]
)

# %% [markdown]
# Read each row from left to right.
#
# 1. **Frozen.** The cache recorded one shuffle, and replays it for ever. The same happens when you
#    add `.cache()` to a loader that shuffles inside, such as `image_dataset_from_directory`.
# 2. **Unmixed.** After `batch`, an element is a whole batch. The batches change places, but a photo
#    never gets new neighbours.
# 3. **Blurred.** After `repeat`, the buffer fills with the next pass before this one is out. Some
#    photos come twice in an epoch, and others not at all.
# 4. **30 loads.** To a cache after `repeat`, three epochs are one long first pass. It saves no
#    load, and stores each photo three times. After an endless `repeat()` it grows without limit.
# 5. **Right:** ten loads, and new batches in every epoch.
#
# Those four faults explain every other order too.

# %%
draw(list(itertools.permutations(["cache", "shuffle", "repeat", "batch"])))

# %% [markdown]
# Two orders of the 24 are right, and both begin **cache → shuffle**. They differ at the end of an
# epoch: `batch` before `repeat` leaves a short batch, and `batch` after it fills that batch from
# the next epoch. Usually you need no `repeat` at all, because `fit` starts a new pass for each
# epoch, just as a `repeat` at the very end would.
#
# ## How large a buffer?
#
# Now for photos. They are listed folder by folder, so they arrive sorted by class. (Of a large set
# we keep an even spread of at most 400, so that the lesson stays short.)

# %%
size, batch_size, AUTOTUNE = lab.image_size, lab.batch_size, tf.data.AUTOTUNE


def load(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.image.resize(image, (size, size)), label


def pairs_of(images):
    every = 1 + len(images) // 400
    return tf.data.Dataset.from_tensor_slices((images.paths[::every], images.labels[::every]))


pairs, validation_pairs = (pairs_of(part) for part in fruit.split(0.2))
count = len(pairs)

# %% [markdown]
# **Predict.** With a buffer that holds a sixth of the photos, can the last class appear in the
# first batch?

# %%
buffers = [1, max(2, count // 6), max(3, count // 2), count]
strips = [[int(label) for _, label in pairs.shuffle(buffer, seed=0)] for buffer in buffers]

figure, axes = plt.subplots(figsize=(8.5, 2.3))
shown = axes.imshow(strips, aspect="auto", interpolation="nearest")
axes.set_yticks(range(4), [f"shuffle({buffer})" for buffer in buffers])
axes.set_xlabel("place in the epoch")
axes.set_title(f"The class of each photo: {fruit.description}", parse_math=False)
figure.colorbar(shown, label="class number")
plt.show()

# %% [markdown]
# No. The first photo out is one of the first `n` in, so a small buffer only smudges the sorted
# order: the epoch still starts dark and ends light. (The benchmark's buffer holds about a sixth of
# its photos. It gets away with that because `list_files` has shuffled the paths already.)
#
# Does the model care? We train it twice on the same photos, with a buffer of one batch and with
# the largest.

# %%
photos = pairs.map(load, num_parallel_calls=AUTOTUNE).cache()
validation = validation_pairs.map(load, num_parallel_calls=AUTOTUNE).batch(batch_size).cache()
runs, epochs = [], lab.pick(smoke=2, quick=10, full=10)
for buffer in (batch_size, count):
    model = models.small_cnn(len(fruit.class_names), size)
    data, name = photos.shuffle(buffer).batch(batch_size), f"shuffle({buffer})"
    runs.append(labutils.timed_fit(model, data, epochs, name=name, validation_data=validation))
plots.learning_curves(*runs, title=f"A small buffer on sorted classes: {fruit.description}")

# %% [markdown]
# Compare the solid lines, and expect the small buffer to do worse: each of its batches pulls the
# model towards the two or three classes in it. The validation set is small, so trust only a wide
# gap.
#
# So make the buffer as large as the dataset. That costs little for paths. It also costs little
# after `cache()` in memory, where the buffer points at photos that are held already. Anywhere else
# a buffer of pixels is costly, as [lesson 07](07_cassava_slow_despite_tf_data.ipynb) measures.
#
# ### Exercise 06.1: load once, shuffle every epoch
#
# `photos` is a dataset of `(image, label)`, sorted by class, that decodes each photo anew on every
# pass. Return one epoch of batches. Each photo should be decoded only once, however many epochs
# are read, and any photo should be able to come first in any epoch.


# %% tags=["exercise"]
def fresh_batches(photos, batch_size):
    # SOLUTION
    return photos.cache().shuffle(len(photos)).batch(batch_size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("06.1", fresh_batches)
# Stuck? Run labutils.hint("06.1")

# %% [markdown]
# ## Augmentation before the cache
#
# **Augmentation** makes a small random change to a photo each time it is used, such as a flip or a
# shift in brightness. The model then never meets quite the same picture twice, and finds it harder
# to learn the photos by heart. It takes time, so it is tempting to cache the result.
#
# **Predict.** How many versions of one photo will eight epochs show, with the cache on each side?


# %%
def augment(image, label):
    image = tf.image.random_flip_up_down(tf.image.random_flip_left_right(image))
    return tf.image.random_brightness(image, 60), label


one = pairs.take(1).map(load)
sides = {"augment → cache": one.map(augment).cache(), "cache → augment": one.cache().map(augment)}
for name, data in sides.items():
    versions = [image.numpy() for _ in range(8) for image, _ in data]
    title = f"{name}: {len(np.unique(versions, axis=0))} of 8 distinct ({fruit.description})"
    plots.samples(versions, [f"epoch {epoch}" for epoch in range(1, 9)], title=title)

# %% [markdown]
# It is the frozen shuffle again: a cache replays whatever came before it, luck included. **What is
# the same in every epoch goes before the cache, and what is random goes after it.**
#
# ## A split that leaks
#
# `take(n)` gives the first `n` elements, and `skip(n)` gives the rest. So this looks like a neat
# way to hold out a random fifth for validation.


# %%
def leaky_split(pairs, held_out):
    mixed = pairs.shuffle(len(pairs))
    return mixed.skip(held_out), mixed.take(held_out)


# %% [markdown]
# **Predict.** After one epoch, what share of the validation photos has the model trained on?

# %%
training_part, validation_part = leaky_split(pairs, max(1, count // 5))
trained_on, leaked = set(), {}
for epoch in range(1, 4):
    trained_on |= {path for path, _ in training_part.as_numpy_iterator()}
    known = [path in trained_on for path, _ in validation_part.as_numpy_iterator()]
    leaked[f"after epoch {epoch}"] = 100 * np.mean(known)
plots.bars(leaked, "% of validation photos already trained on", f"A leak: {fruit.description}")

# %% [markdown]
# It should be none, but expect about four in five, and nearly all after a few epochs. A dataset
# is a recipe and not a list: each of the two parts runs the shuffle for itself, and anew in every
# epoch. This is a **leak**, like lesson 03's. Validation accuracy now measures memory, and flatters
# the model. A `seed` does not help, because it fixes the series of orders, and each pass still
# takes the next in the series.
#
# The safest cure is to split the list of paths before any dataset exists, as `fruit.split` did
# above. But sometimes a dataset is all that you are given.
#
# ### Exercise 06.2: stop the leak
#
# Mend `leaky_split`. `pairs` is sorted by class. Return `(training, validation)`, not batched, so
# that validation is the same `held_out` pairs in every epoch, drawn from all over the set, and
# training is all the others, in a new order every epoch. `help(tf.data.Dataset.shuffle)` lists an
# argument that you may want.


# %% tags=["exercise"]
def sealed_split(pairs, held_out):
    # SOLUTION
    mixed = pairs.shuffle(len(pairs), seed=0, reshuffle_each_iteration=False)
    return mixed.skip(held_out).shuffle(len(pairs)), mixed.take(held_out)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("06.2", sealed_split)
# Stuck? Run labutils.hint("06.2")

# %% [markdown] tags=["solution"]
# There are two shuffles with two jobs. The first deals the photos out once, and its seed keeps the
# deal the same after a restart. The second mixes the training part, after the cut.

# %% [markdown]
# ## In memory or in a file?
#
# `cache()` keeps its record in memory, and loses it when Python ends. `cache("some/name")` writes
# it to files, which may be larger than memory and outlive the program.
#
# **Predict.** How do the two compare in the first epoch, and in later ones?

# %%
some = pairs.shuffle(count, seed=0, reshuffle_each_iteration=False).repeat().take(5 * batch_size)
decoded = some.map(load, num_parallel_calls=AUTOTUNE)
caches = {
    "no cache": decoded.batch(batch_size),
    "in memory": lambda: decoded.cache().batch(batch_size),
    "in a file": lambda: decoded.cache(str(lab.scratch() / "photos")).batch(batch_size),
}
table = labutils.race(caches, repeats=lab.pick(smoke=1, quick=2, full=3))
plots.race(table, f"Two kinds of cache: {fruit.description}")

# %% [markdown]
# The first epoch gains nothing, since every photo must still be decoded. Later epochs should be far
# faster with either cache. The file is flattered here: so small a file stays in the operating
# system's memory, while a large one is read at the speed of your disk.
#
# The price is space. A cache holds raw pixels, with none of JPEG's compression.

# %%
folder = lab.scratch()
on_disk = decoded.cache(str(folder / "photos"))
for _ in range(2):  # once to write it, and once to read it back
    assert all(np.array_equal(a, b) for (a, _), (b, _) in zip(on_disk, decoded, strict=True))
print("The file cache gives back the same pixels.")

# %%
whole_photo = tf.io.decode_jpeg(tf.io.read_file(fruit.paths[-1]), channels=3).numpy()
kilobytes = {
    "the JPEG file": os.path.getsize(fruit.paths[-1]) / 1000,
    "cached before the resize": whole_photo.nbytes / 1000,
    "cached after the resize": sum(f.stat().st_size for f in folder.iterdir()) / len(some) / 1000,
}
plots.bars(kilobytes, "kB for one photo", f"What a cache costs: {fruit.description}")

# %% [markdown]
# So cache after the resize, and multiply that bar by your number of photos before you choose
# memory. A file has a second price.
#
# **Predict.** You now divide the pixels by 255 and renumber the labels, and run your program again
# with the same cache name. What comes out?

# %%
edited = decoded.map(lambda image, label: (image / 255, label + 100))
for name, data in {"asked for": edited, "given": edited.cache(str(folder / "photos"))}.items():
    image, label = next(data.as_numpy_iterator())
    print(f"{name:>9}: brightest pixel {image.max():.2f}, label {label}")

# %% [markdown]
# The old data, without a word: the cache is **stale**. TensorFlow checks only that the files exist,
# and not what made them. Two more things to know:
#
# - A cache counts only once a pass has reached its end. Stop early, with `break` or a later `take`,
#   and the next pass starts from nothing.
# - A program killed during the first pass leaves a `.lockfile` beside the cache, and the next run
#   refuses to start until you delete it.
#
# ### Exercise 06.3: a cache name that cannot go stale
#
# Let the name depend on what went into the cache. List the ingredients, so that the name changes
# with the size, with any label or path, and when a photo is edited, but stays the same otherwise.
# (`hashlib` boils any text down to a short code. In your own work, add a version number too, and
# raise it whenever you edit `load`.)


# %% tags=["exercise"]
def cache_name(paths, labels, size):
    # SOLUTION
    files = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in paths]
    ingredients = [files, labels, size]
    # BLANK
    # ingredients = labutils.todo()
    # END
    return "photos-" + hashlib.sha256(repr(ingredients).encode()).hexdigest()[:16]


# %% tags=["check"]
labutils.check("06.3", cache_name)
# Stuck? Run labutils.hint("06.3")

# %% [markdown]
# ## `map` before or after `batch`?
#
# Every call of a mapped function has a fixed cost, however little it does. After `batch`, one call
# serves a whole batch. That is a **vectorised** map, and plain arithmetic needs no rewriting for it.
#
# **Predict.** The arithmetic is the same either way. Is the speed?


# %%
def centre(images, labels):
    return images / 127.5 - 1, labels


many = photos.repeat(lab.pick(smoke=2, quick=30, full=5))
placings = {
    "map → batch": many.map(centre, num_parallel_calls=AUTOTUNE).batch(32),
    "batch → map": many.batch(32).map(centre, num_parallel_calls=AUTOTUNE),
}
assert all(np.allclose(a, b, atol=1e-6) for (a, _), (b, _) in zip(*placings.values(), strict=True))
table = labutils.race(placings, repeats=lab.pick(smoke=1, quick=5, full=5))
plots.race(table, f"The same pixels, from memory: {fruit.description}")

# %% [markdown]
# Expect a gain for cheap work on small images. On large images the fixed cost hardly counts, and
# the gain can vanish or reverse. Decoding cannot move at all, since `decode_jpeg` takes one file.
# And take care with anything random.

# %%
blank = tf.zeros((32, 4, 4, 3))
shifts = np.unique(augment(blank, None)[0])
print(f"Brightness shifts drawn for a batch of {len(blank)} images: {len(shifts)}")

# %% [markdown]
# `random_brightness` draws one number for each call, so after `batch` all the photos get the same
# shift. [Lesson 08](08_slow_augmentation.ipynb) augments whole batches properly.
#
# ## What `prefetch` really gains
#
# `prefetch` goes last, and prepares finished batches while the model trains. Most before-and-after
# pictures of it forget that TensorFlow now rewrites a plain pipeline by itself, so that it loads
# in parallel and works ahead. So we compare four pipelines: one with those optimisations switched
# off, the same with a `prefetch`, one with today's defaults, and one tuned by hand.

# %%
off = tf.data.Options()
off.experimental_optimization.apply_default_optimizations = False
off.autotune.enabled = False

plain = some.map(load).batch(batch_size)
variants = {
    "optimisations off": plain.with_options(off),
    "optimisations off, plus prefetch": plain.prefetch(1).with_options(off),
    "today's defaults": plain,
    "hand-tuned": some.map(load, num_parallel_calls=AUTOTUNE).batch(batch_size).prefetch(AUTOTUNE),
}

# %% [markdown]
# A sleep stands in for the training step. We make it as long as one thread needs for a batch,
# which is when overlapping the two gains most.
#
# **Predict.** Rank the four.

# %%
alone = labutils.profile_pipeline(variants["optimisations off"], batches=3)
step_seconds = alone.steps["total_ms"].median() / 1000
traces = [
    labutils.profile_pipeline(data, batches=5, step_seconds=step_seconds, name=name)
    for name, data in variants.items()
]
plots.timeline(*traces, title=f"Five simulated steps, real loading: {fruit.description}")

# %%
for batches in zip(*(data.take(2) for data in variants.values()), strict=True):
    assert all(np.array_equal(images, batches[0][0]) for images, _ in batches)
print("All four start with the same batches.")

# %% [markdown]
# In the top panel, loading and training take turns, and about half of the time is waiting. (Photos
# hop between threads, but only one is loaded at a time.) In the second panel, loading
# slides under the training steps. That is all that `prefetch` does: it hides work
# and removes none, so at best it doubles the speed, and nothing can hide the first batch.
#
# Now compare the last two panels, and expect little between them. If adding `prefetch` once gained
# you nothing, this may be why. Write it anyway: it costs only the memory of a few batches, and
# which rewrites TensorFlow applies depends on the pipeline and on the release.
#
# ## Before and after
#
# Finally we train on three whole pipelines. The first has no cache, like the forum question's. The
# second caches after everything random, like the benchmark's. The third follows this lesson.
# (`map(f, AUTOTUNE)` is short for `map(f, num_parallel_calls=AUTOTUNE)`.)

# %%
loaded = pairs.map(load, num_parallel_calls=AUTOTUNE)
orders = {
    "no cache": loaded.map(augment, AUTOTUNE).shuffle(count),
    "cache last": loaded.map(augment, AUTOTUNE).shuffle(count).cache(),
    "cache first": loaded.cache().shuffle(count).map(augment, AUTOTUNE),
}
orders = {name: data.batch(batch_size).prefetch(AUTOTUNE) for name, data in orders.items()}
before, frozen, after = (
    labutils.timed_fit(model, data, lab.epochs, profile=True, name=f"{name}, {fruit.description}")
    for name, data in orders.items()
)

# %%
plots.profile(before)
plots.profile(after)

# %% [markdown]
# Before, the waiting piles up in the first step, because the buffer must fill with decoded photos.
# After (mind the axes), decoding should have gone from the stages, and most of the waiting with it.
# But a stopwatch cannot tell a right cache from a wrong one, so we also count what two epochs hold.


# %%
def variety(batches):
    seen = [pair for _ in range(2) for pair in batches.unbatch().as_numpy_iterator()]
    labels = [label for _, label in seen]
    assert sorted(labels) == sorted(2 * [label for _, label in pairs.as_numpy_iterator()])
    return {
        "pictures": len(seen),
        "distinct pictures": len({hash(image.tobytes()) for image, _ in seen}),
        "new order": labels[:count] != labels[count:],
    }


timings = pd.DataFrame([run.summary for run in (before, frozen, after)])[["step_ms", "wait_share"]]
timings.join(pd.DataFrame([variety(data) for data in orders.values()], index=timings.index))

# %% [markdown]
# In the second row, half of the pictures are repeats and the order never changes. Only the last
# row has both the speed of the second and the variety of the first.
#
# ### Exercise 06.4: everything in its place
#
# Build a training pipeline from `pairs` of path and label, sorted by class. All three functions
# take and return `(image or path, label)`, ready for `map`.
#
# - `load` is slow, and should run once for each photo, ever.
# - `augment` is random, and should run on each photo alone, anew in every epoch.
# - `scale` is cheap arithmetic that comes last, and should run once for each batch.
#
# Every epoch should give each photo once, fully shuffled.


# %% tags=["exercise"]
def training_batches(pairs, load, augment, scale, batch_size):
    # SOLUTION
    photos = pairs.map(load, num_parallel_calls=tf.data.AUTOTUNE).cache()
    photos = photos.shuffle(len(pairs)).map(augment, num_parallel_calls=tf.data.AUTOTUNE)
    return photos.batch(batch_size).map(scale).prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("06.4", training_batches)
# Stuck? Run labutils.hint("06.4")

# %% [markdown]
# ## The rule to remember
#
# **Split, load, cache, shuffle, augment, batch, prefetch. Nothing random goes before the cache, and
# nothing that reshuffles goes before the split.**
#
# [Lesson 07](07_cassava_slow_despite_tf_data.ipynb) takes the forum question's pipeline apart, on
# a set too large to cache in memory.

# %%
labutils.progress("06")
