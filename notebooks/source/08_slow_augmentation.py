# %% [markdown]
# # 08 · Augmentation made training 13× slower
#
# A forum question reports that six augmentation layers, put in front of InceptionV3, made training
# 13 times slower. One reply blames a missing program called `ptxas`. Another suggests moving the
# layers out of the model and into `map`. Nobody measured anything. Where does the time go, and how
# cheap can the same augmentation be?
#
# **After this lesson you can**
#
# - put a price on each augmentation layer, and choose where to run it;
# - count the retraces and compilations that changing shapes cause, and stop them;
# - fold several geometric changes into one compiled warp, and prove that it is right.
#
# **About 45 minutes.**

# %%
import labutils

lab = labutils.start_lesson("08")

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)

# %%
import re
import time
import warnings

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf
from keras import layers

from labutils import models, plots

# %% [markdown]
# ## The case
#
# At the `full` scale we use the asker's InceptionV3 at 299 pixels, whose ImageNet weights download
# on first use. The other scales use a small CNN. To keep decoding out of every timing, we load the
# photos into memory once, at most 20 batches of them. `drop_remainder=True` leaves out a short last
# batch, so that all the batches are the same size.

# %%
size = lab.pick(smoke=48, quick=128, full=299)
network = lab.pick(smoke=models.small_cnn, quick=models.small_cnn, full=models.inception_v3)


def load(path):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.saturate_cast(tf.image.resize(image, (size, size), antialias=True), tf.uint8)


chosen = np.random.default_rng(0).permutation(len(fruit))[: 20 * lab.batch_size]
files = tf.data.Dataset.from_tensor_slices(np.take(fruit.paths, chosen))
pixels = np.stack(list(files.map(load, tf.data.AUTOTUNE).as_numpy_iterator()))
photos = tf.data.Dataset.from_tensor_slices((pixels, np.take(fruit.labels, chosen)))
batch_size = min(lab.batch_size, len(pixels))
batches = photos.shuffle(len(pixels)).batch(batch_size, drop_remainder=True)

# %% [markdown]
# Here are the asker's six layers. They came from `layers.experimental`, which no longer exists. The
# last two are deprecated, and survive only under `tf.keras.layers`.


# %%
def six_layers():
    return [
        layers.RandomRotation(0.4, fill_mode="wrap"),
        layers.RandomTranslation(0.2, 0.2, fill_mode="wrap"),
        layers.RandomFlip("horizontal"),
        layers.RandomContrast(0.2),
        tf.keras.layers.RandomHeight(0.2),
        tf.keras.layers.RandomWidth(0.2),
    ]


# %% [markdown]
# We apply each by itself to one photo, with a blue bar painted on so that every move shows. Each
# layer draws at random, so we show the strongest of ten draws. Read the sizes in the captions.

# %%
marked = pixels[:1].astype("float32")
marked[:, size // 8 : size // 4, size // 8 : size // 2] = (0, 114, 178)


def strongest(layer):
    draws = [layer(marked, training=True)[0].numpy() for _ in range(10)]
    return max(draws, key=lambda d: abs(d.size - marked.size) or abs(d - marked[0]).mean())


# %%
shown = {"original": marked[0]} | {type(layer).__name__: strongest(layer) for layer in six_layers()}
figure, panels = plt.subplots(1, 7, figsize=(8.5, 1.9), sharex=True, sharey=True)
for axes, (name, image) in zip(panels, shown.items(), strict=True):
    axes.imshow(image.astype("uint8"))
    axes.set_title(f"{name}\n{image.shape[0]} × {image.shape[1]}", size=8)
    axes.set(xlim=(0, 1.2 * size), ylim=(1.2 * size, 0))
    axes.set_axis_off()
figure.suptitle(f"The six layers: {fruit.description}", x=0.01, ha="left")
plt.show()

# %% [markdown]
# | Layer | What it does | How |
# |---|---|---|
# | `RandomRotation(0.4)` | Turns by up to 0.4 of a full turn: 144°, not 0.4° | A warp |
# | `RandomTranslation` | Shifts by up to 20%; `"wrap"` brings what leaves one edge back in at the other | A warp |
# | `RandomFlip` | Mirrors half of the images | A copy |
# | `RandomContrast` | Moves pixels up to 20% towards or away from the mean | Arithmetic |
# | `RandomHeight`, `RandomWidth` | Stretch by up to 20%, **and so change the tensor's shape** | A resize each |
#
# A **warp** works out, for each output pixel, where in the source it comes from, and blends the
# four pixels around that spot. That blending is called *resampling*, and a resize does it too.
#
# ## Reproduce it
#
# We train twice, without the layers and with them in the model. `network(..., None)` accepts any
# image size, as it must after those last two layers.
#
# **Predict.** Will the slow run show up as waiting for input?


# %%
def classifier(front=(), jit_compile="auto"):
    body = network(len(fruit.class_names), None).layers
    model = keras.Sequential([keras.Input((None, None, 3)), *front, *body])
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=jit_compile)
    return model


def train(name, data, model, profile=False):
    return labutils.timed_fit(model, data, lab.pick(smoke=2, quick=6, full=3), profile, name=name)


# %%
plain = train("no augmentation", batches, classifier())
before = train("six layers, in the model", batches, classifier(six_layers()), profile=True)
print(f"With the six layers, a step takes {before.step_seconds / plain.step_seconds:.1f}× as long.")
plots.profile(before, title=f"Before, six layers in the model: {fruit.description}")

# %% [markdown]
# The steps are blue, not orange. Layers in the model are part of the step, so the wait share cannot
# see them. Only the comparison with a plain run does.
#
# Do not expect 13×. On a CPU, the ratio only says how heavy the layers are beside the model, and ours
# is very light. The asker's figure most likely came from a GPU, and if you have
# one, the cell above has just measured your own. There are three suspects, and we can examine each
# on any machine: the layers' own work, the changing shapes, and the compiler.
#
# ## Suspect 1: the layers' own work
#
# We time each layer by itself. `tf.function` turns it into a graph, as `map` and `fit` would.
#
# **Predict.** Which layers cost the most?


# %%
def milliseconds(function, *arguments):
    times = []
    for _ in range(15):
        start = time.perf_counter()
        function(*arguments).numpy()
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times)  # the median leaves out the slow first call


# %%
with tf.device("/CPU:0"):  # where a pipeline would run them
    one_batch = tf.cast(pixels[:batch_size], tf.float32)
    costs = {type(x).__name__: milliseconds(tf.function(x), one_batch) for x in six_layers()}
plots.bars(costs, "milliseconds per batch, on the CPU", f"Each layer alone: {fruit.description}")

# %% [markdown]
# Expect the two warps to lead. A shift costs about as much as a turn, because Keras does both with
# the same general operation. In all, each image is resampled four times, and blurred a little each
# time.
#
# ### In the model or in `map`? Per image or per batch?
#
# In `map` the layers run on the CPU, while the model trains on the batch before. They are active
# there by default, but `training=True` makes it plain. (In a model, Keras switches them off for
# validation. With `map`, that is your job: augment the training set only.) `map` can come before
# `batch` or after it, and with these six layers, one of the two fails.


# %%
def through(chain, dataset):
    def apply(images, labels):
        for layer in chain:
            images = layer(images, training=True)
        return images, labels

    return dataset.map(apply, num_parallel_calls=tf.data.AUTOTUNE)


try:
    list(through(six_layers(), photos).batch(batch_size))
except tf.errors.InvalidArgumentError as error:
    print("Cannot" + error.message.partition("Cannot")[2].partition("[Op:")[0])

# %% [markdown]
# Images of different sizes cannot be stacked. So to compare the two places, we race the first four
# layers. We also make sure that a batched layer still draws for each image separately.

# %%
repeats = lab.pick(smoke=1, quick=5, full=3)
four = six_layers()[:4]
entries = {
    "per image": through(four, photos.shuffle(len(pixels))).batch(batch_size, drop_remainder=True),
    "per batch": through(four, batches),
}
plots.race(labutils.race(entries, repeats), f"Four layers in map: {fruit.description}")

copies = four[0](np.repeat(marked, 4, axis=0), training=True).numpy()
assert len(np.unique(copies, axis=0)) == 4  # one photo four times, turned four ways

# %% [markdown]
# Batching saves the fixed cost of starting each operation, and none of the work on pixels. So expect
# a gain only with tiny images. If the whiskers overlap, the race has found no difference. We batch
# first all the same, as all six layers work there. Now the second reply's advice.
# (`jit_compile=False` keeps the compiler out of it, as it was in the asker's model. More on that soon.)

# %%
six_in_map = through(six_layers(), batches).prefetch(tf.data.AUTOTUNE)
moved = train("six layers, in map", six_in_map, classifier(jit_compile=False))
pd.DataFrame([run.summary for run in (plain, before, moved)])

# %% [markdown]
# Moving work does not remove it. Without a GPU the same cores do the same sums, so expect at most a
# modest gain, from overlap, and a step still far from the plain one. With a GPU it can go either
# way: `map` frees the GPU, but a few CPU cores may be much slower at the job, and then the model waits.
#
# ## Suspect 2: changing shapes
#
# `RandomHeight` and `RandomWidth` pick a new size for every batch. Two things depend on shapes.
#
# - **Tracing**: TensorFlow runs your Python once to record a graph of operations, as `map` did in
#   lesson 04. If an input arrives that the graph was not made for, it must **retrace**. (This has
#   nothing to do with the profiler's traces.)
# - **XLA**, TensorFlow's compiler, turns a graph into machine code for *exact* shapes, and merges
#   operations as it goes. `jit_compile=True` asks for it, and on a GPU Keras does so by default.
#
# We count both, with a one-convolution model that is quick to compile. Python code in `train_step`
# runs only during tracing, so a counter there counts traces. XLA gives each program that it compiles
# a numbered name, and the profiler writes those names into its file.


# %%
class Counted(keras.Sequential):
    traces = 0

    def train_step(self, data):
        self.traces += 1
        return super().train_step(data)


# %%
def xla_programs(work):
    """Do `work()`, and return the names of the training steps that XLA has compiled."""
    folder = lab.scratch()
    with tf.profiler.experimental.Profile(str(folder)):
        work()
    recorded = next(folder.rglob("*.xplane.pb")).read_bytes()
    return set(re.findall(rb"one_step_on_data[\w.]*\(\d+\)", recorded))


# %%
def watch(some_batches, jit_compile):
    model = Counted([layers.Conv2D(8, 3, strides=2), layers.GlobalAveragePooling2D()])
    model.build((None, None, None, 3))
    model.compile("sgd", "mse", jit_compile=jit_compile)
    times = []

    def work():
        times.append(time.perf_counter())
        for images, _ in some_batches:
            model.train_on_batch(images, tf.zeros((len(images), 8)))
            times.append(time.perf_counter())

    earlier = xla_programs(lambda: None)
    compiled = xla_programs(work) - earlier
    shapes = {tuple(images.shape) for images, _ in some_batches}
    counts = {"shapes": len(shapes), "traces": model.traces, "XLA compilations": len(compiled)}
    return counts | {"ms": 1000 * np.diff(times)}


# %% [markdown]
# **Predict.** With changing shapes, will there be a trace for each shape? A compilation for each?

# %%
steps = lab.pick(smoke=4, quick=8, full=8)
fixed = list(through(four, batches.repeat()).take(steps))
changing = list(six_in_map.repeat().take(steps))
watched = {
    "one shape, XLA": watch(fixed, jit_compile=True),
    "changing shapes, no XLA": watch(changing, jit_compile=False),
    "changing shapes, XLA": watch(changing, jit_compile=True),
}
pd.DataFrame(watched).T.drop(columns="ms")

# %%
step_ms = pd.DataFrame({name: run["ms"] for name, run in watched.items()}, range(1, steps + 1))
axes = step_ms.plot(style=["o-", "s--", "^-"], logy=True, xlabel="step", xticks=step_ms.index)
axes.set(title=f"Each step's time: {fruit.description}", ylabel="milliseconds (logarithmic scale)")
axes.yaxis.set_major_formatter("{x:,.0f}")
axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()

# %% [markdown]
# Retracing is the usual explanation, and it is not the trouble. After a second or third shape, Keras
# traces a graph that leaves height and width open, and that one serves from then on. XLA cannot leave
# them open. **It compiles once for every new shape**, so the steps never get fast. At 299
# pixels, each side has about 120 possible lengths, which makes some 14,000 shapes.
#
# ### Exercise 08.1: count the shapes
#
# This test takes seconds, and belongs before any long run. Return how many different shapes the
# images have in the first `limit` batches of a dataset of `(images, labels)`.


# %% tags=["exercise"]
def count_shapes(dataset, limit):
    # SOLUTION
    return len({tuple(images.shape) for images, _ in dataset.take(limit)})
    # BLANK
    # return len({labutils.todo() for images, _ in dataset.take(limit)})
    # END


# %% tags=["check"]
labutils.check("08.1", count_shapes)
# Stuck? Run labutils.hint("08.1")

# %% [markdown]
# ## Suspect 3: the compiler
#
# XLA cannot compile every operation, and Keras knows which of its layers to keep away from it. We
# put each layer in a tiny model, ask for XLA, and try a step.


# %%
def ask_for_xla(layer):
    model = keras.Sequential([keras.Input((16, 16, 3)), layer, layers.GlobalMaxPooling2D()])
    model.add(layers.Dense(1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.compile("sgd", "mse", jit_compile=True)
    if not model.jit_compile:
        return f"XLA OFF: {caught[-1].message}"
    try:
        model.train_on_batch(np.zeros((2, 16, 16, 3)), np.zeros(2))
    except tf.errors.InvalidArgumentError as error:
        return f"XLA FAILS: {error.message.splitlines()[0].rpartition('with op ')[2]}"
    return "XLA on"


for layer in [*six_layers(), layers.RandomZoom(0.2)]:
    print(f"{type(layer).__name__:<18} {ask_for_xla(layer)}")

# %% [markdown]
# One warp layer switches XLA off **for the whole model**. You get that warning only because we asked
# for XLA by name. With the default, `jit_compile="auto"`, it happens in silence, so look at
# `model.jit_compile` after compiling. The two stretching layers are worse: Keras lets them through,
# and the step fails, because XLA must know every size before the random number is drawn.
#
# That leaves two traps on a GPU. With the six layers in the model, InceptionV3 loses XLA. Move them
# to `map`, as the reply advised, and XLA comes back on and compiles InceptionV3 for every new shape.
#
# ### And `ptxas`?
#
# `ptxas` is NVIDIA's assembler, which does the last step of compiling code for a GPU. Without it,
# TensorFlow either stops with an error, or hands that step to the driver, which can be far slower.
# Its log then mentions `ptxas`. It comes with `pip install "tensorflow[and-cuda]"`.

# %%
machine = labutils.machine_report()
print("ptxas:", "found" if machine.ptxas else "not found")
print(machine.advice if machine.gpus else "There is no GPU in use here, so ptxas plays no part.")

# %% [markdown]
# So what caused the 13×? The asker's version of Keras did not use XLA by default. But a GPU has
# another cost for each new shape: TensorFlow tries out several ways to do each convolution, and
# InceptionV3 has 94. Changing shapes, perhaps made worse by a missing `ptxas`, is therefore a
# plausible cause. **It is not proven**, and no CPU can prove it. The next run is the test: it keeps
# the four layers that leave the shape alone. If on a GPU it is far faster than the run with all
# six, that points to the shapes.

# %%
steady = train("first four layers, in the model", batches, classifier(six_layers()[:4]))
pd.DataFrame([run.summary for run in (plain, before, steady)])

# %% [markdown]
# On a CPU, expect only a modest gap, from the work of the two resizes, and nothing like 13×.
#
# ### Exercise 08.2: stretch the picture, not the tensor
#
# Dropping two layers loses the stretching that the asker wanted. Someone tries to keep it like this:
#
# ```python
# [tf.keras.layers.RandomHeight(0.2), tf.keras.layers.RandomWidth(0.2), layers.Resizing(size, size)]
# ```
#
# The shape is steady now, but what has become of the stretch? Return a list of layers that makes
# things up to about 20% taller or shorter and, independently, wider or narrower. Batches of any
# size must come out in the shape that they went in.


# %% tags=["exercise"]
def steady_stretch():
    # SOLUTION
    return [layers.RandomZoom(height_factor=0.2, width_factor=0.2, fill_mode="wrap")]
    # BLANK
    # return [labutils.todo()]
    # END


# %% tags=["check"]
labutils.check("08.2", steady_stretch)
# Stuck? Run labutils.hint("08.2")

# %% [markdown] tags=["solution"]
# Resizing back undoes the stretch exactly, and leaves only the blur of three resizes. `RandomZoom`
# needs both factors: with one, it zooms both ways alike.

# %% [markdown]
# ## Fold the geometry into one warp
#
# A zoom steadies the shape, but it is a third warp. We need only one. A turn, a shift, a flip and a
# stretch can each be written as a 3 × 3 matrix, which leads from an output pixel `(x, y, 1)`,
# measured from the centre, back to its source. The product of the matrices does all four moves at
# once, and multiplying them costs next to nothing.


# %%
def matrix(a=1.0, b=0.0, c=0.0, d=0.0, e=1.0, f=0.0):
    """For each image: the output at (x, y) shows the source at (ax + by + c, dx + ey + f)."""
    zero = 0 * (a + b + c + d + e + f)  # gives every entry the length of the batch
    entries = [zero + value for value in (a, b, c, d, e, f, 0, 0, 1)]
    return tf.reshape(tf.stack(entries, axis=-1), (-1, 3, 3))


def geometry(angle, right, down, mirror, wide, tall):
    turn = matrix(a=tf.cos(angle), b=-tf.sin(angle), d=tf.sin(angle), e=tf.cos(angle))
    return turn @ matrix(c=-right, f=-down) @ matrix(a=mirror) @ matrix(a=wide, e=tall)


# %% [markdown]
# Keras has a function for the warp itself. It measures from the top left corner, so two more
# matrices move the origin, and it takes the first eight entries of the product.

# %%
centre = (size - 1) / 2


def keras_warp(images, matrices):
    from_corner = matrix(c=centre, f=centre) @ matrices @ matrix(c=-centre, f=-centre)
    entries = tf.reshape(from_corner, (-1, 9))[:, :8]
    return keras.ops.image.affine_transform(tf.cast(images, tf.float32), entries, fill_mode="wrap")


# %% [markdown]
# ### Compile it
#
# That function is the operation that XLA cannot compile. But a warp is only arithmetic and look-ups,
# so we can write it with operations that XLA does know. Run one by one, they gain nothing, as each
# writes out a whole batch. XLA merges them into a few loops, which read the `uint8` pixels directly.


# %%
def gather_warp(images, matrices):
    x = tf.range(size, dtype=tf.float32) - centre
    y, m = x[:, None], matrices[..., None, None]
    column = m[:, 0, 0] * x + m[:, 0, 1] * y + m[:, 0, 2] + centre  # where each pixel comes from
    row = m[:, 1, 0] * x + m[:, 1, 1] * y + m[:, 1, 2] + centre
    across, down = (column - tf.floor(column))[..., None], (row - tf.floor(row))[..., None]
    left, top = tf.cast(tf.floor(column), tf.int32), tf.cast(tf.floor(row), tf.int32)
    first = size * size * tf.range(tf.shape(images)[0])[:, None, None]  # where each image starts

    def pixel(r, c):  # % wraps round the edges
        found = tf.gather(tf.reshape(images, (-1, 3)), first + r % size * size + c % size)
        return tf.cast(found, tf.float32)

    upper = (1 - across) * pixel(top, left) + across * pixel(top, left + 1)
    lower = (1 - across) * pixel(top + 1, left) + across * pixel(top + 1, left + 1)
    return (1 - down) * upper + down * lower


compiled_warp = tf.function(gather_warp, jit_compile=True)

# %% [markdown]
# ### Is it still the same augmentation?
#
# A wrong sign in a matrix raises no error, so we test. A range with two equal ends makes a Keras
# layer do one known move. We make four such moves in turn, and then the same four as one warp.


# %%
def layer_by_layer(images):
    images = layers.RandomRotation((0.1, 0.1), fill_mode="wrap")(images)
    images = layers.RandomTranslation((0.1, 0.1), (0.05, 0.05), fill_mode="wrap")(images)
    return layers.RandomZoom((0.1, 0.1), (-0.15, -0.15), fill_mode="wrap")(images[:, :, ::-1])


known = geometry(0.1 * 2 * np.pi, 0.05 * size, 0.1 * size, mirror=-1.0, wide=0.85, tall=1.1)
versions = {
    "original": marked,
    "layer by layer": layer_by_layer(marked),
    "one warp": keras_warp(marked, known),
    "one compiled warp": compiled_warp(marked.astype("uint8"), known),
}
title = f"The same four moves, three ways: {fruit.description}"
plots.samples(np.concatenate(list(versions.values())), list(versions), title=title)

# %% [markdown]
# They look alike. For a sharper test, warp a picture in which each pixel holds its own row and
# column. The result then says exactly where every pixel came from.

# %%
middle = np.s_[:, size // 3 : -size // 3, size // 3 : -size // 3]
places = np.stack(np.indices((1, size, size)), axis=-1).astype("float32")
for name, warp in [("One warp", keras_warp), ("One compiled warp", compiled_warp)]:
    misplaced = np.abs(warp(places, known) - layer_by_layer(places))[middle].max()
    grey = np.abs(versions[name.lower()] - versions["layer by layer"])[middle].mean()
    print(f"{name}: at most {misplaced:.3f} pixels out of place, {grey:.2f} grey levels apart.")
    assert misplaced < 1

# %% [markdown]
# We compare the middle, because the versions fill the edges differently: the layers wrap round after
# each move, and one warp wraps once. Every pixel comes from the right place. The small mean
# difference in grey levels (of 255) is the extra blur that the layers add by resampling three times.
#
# ### Exercise 08.3: fold any moves into one
#
# `moves` is a list of tensors of shape `(batch, 3, 3)`, like those from `matrix`, in the order that
# they are to happen to the image. Return the one tensor that does them all.


# %% tags=["exercise"]
def fold_moves(moves):
    # SOLUTION
    folded = moves[0]
    for move in moves[1:]:
        folded = folded @ move
    return folded
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("08.3", fold_moves)
# Stuck? Run labutils.hint("08.3")

# %% [markdown]
# ## The finish
#
# What remains is to draw the moves at random, over the asker's ranges, and to add the contrast. We
# compile the warp and the contrast together, and leave the random draws outside, because XLA
# ignores `tf.random`'s seeds. (Lesson 09 shows how to seed draws like these safely.)


# %%
def warp_pipeline(warp, jit_compile):
    @tf.function(jit_compile=jit_compile)
    def change(images, matrices, gains):
        means = tf.reduce_mean(tf.cast(images, tf.float32), axis=(1, 2), keepdims=True)
        return tf.clip_by_value(means + gains * (warp(images, matrices) - means), 0, 255)

    def apply(images, labels):
        turn, right, down, flip, wide, tall, gain = tf.unstack(
            tf.random.uniform((7, batch_size), -1, 1)
        )
        shifts, mirror = (0.2 * size * right, 0.2 * size * down), tf.where(flip < 0, -1.0, 1.0)
        matrices = geometry(0.4 * 2 * np.pi * turn, *shifts, mirror, 1 + 0.2 * wide, 1 + 0.2 * tall)
        with tf.device("/CPU:0"):
            return change(images, matrices, 1 + 0.2 * gain[:, None, None, None]), labels

    return batches.map(apply, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


# %% [markdown]
# **Predict.** Put these five pipelines in order of speed. The fourth is our own warp *without* XLA.

# %%
five = [*six_layers()[:4], layers.RandomZoom(0.2, 0.2, fill_mode="wrap")]
entries = {
    "six layers": six_in_map,
    "five layers, one shape": through(five, batches).prefetch(tf.data.AUTOTUNE),
    "one warp (Keras's)": warp_pipeline(keras_warp, jit_compile=False),
    "one warp (ours, not compiled)": warp_pipeline(gather_warp, jit_compile=False),
    "one warp (ours, compiled)": warp_pipeline(gather_warp, jit_compile=True),
}
plots.race(labutils.race(entries, repeats), f"The pipeline alone: {fruit.description}")

# %% [markdown]
# Steadying the shape can even slow the pipeline, as a zoom costs more than two resizes. Its gain is
# in the model, wherever XLA is on. Folding pays here, as one warp replaces three.
# The last two rows run the same code, so the gap between
# them is the compiler's doing. It pays because there is just one shape to compile for.
#
# Before we train on it, we check what the fastest pipeline delivers.

# %%
final = entries["one warp (ours, compiled)"]
two_epochs = list(final.repeat(2).as_numpy_iterator())
assert {images.shape for images, _ in two_epochs} == {(batch_size, size, size, 3)}
assert all(images.min() >= 0 and images.max() <= 255 for images, _ in two_epochs)
distinct = {hash(image.tobytes()) for images, _ in two_epochs for image in images}
print("One shape, and pixels from 0 to 255.")
print(f"Of {len(two_epochs) * batch_size} images in two epochs, {len(distinct)} are different.")
plots.samples(*two_epochs[0], fruit.class_names, title=f"One compiled warp: {fruit.description}")

# %% [markdown]
# The fruit should still be whole enough to name. Now we train and profile again.

# %%
after = train("one compiled warp, in map", final, classifier(), profile=True)
plots.profile(after, title=f"After, one compiled warp in map: {fruit.description}")

# %% [markdown]
# Compare the step times with the first profile. Among the stages, the compiled warp shows as one
# lump, `XLA function`, beside single operations such as our matrix products. Here are the runs side
# by side.

# %%
runs = (before, moved, after, plain)
plots.bars(
    {f"{run.name}: {run.wait_share:.0%} waiting": 1000 * run.step_seconds for run in runs},
    "milliseconds per training step (less is better)",
    f"Before and after: {fruit.description}",
)
pd.DataFrame({run.name: run.epochs["loss"] for run in runs}).round(2)

# %% [markdown]
# The plain run is the floor, give or take noise.
# Without a GPU the mended run stays somewhat above it, because the warp
# still shares the cores with the model. The table has the training loss, which should fall in every
# run, and more slowly with augmentation, which makes the task harder. Runs this short cannot say
# whether augmentation helps on new photos.
#
# ### Exercise 08.4: a pipeline with nothing left to trip over
#
# `images` and `labels` are NumPy arrays, and `augment(images)` is a compiled function like ours.
# Build a training dataset of `(images, labels)` batches in which
#
# - `augment` is called once for each batch, and every batch has the same shape;
# - each epoch puts the images in new batches, and augments them anew.


# %% tags=["exercise"]
def training_batches(images, labels, batch_size, augment):
    # SOLUTION
    dataset = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(len(images))
    dataset = dataset.batch(batch_size, drop_remainder=True)
    dataset = dataset.map(lambda x, y: (augment(x), y), num_parallel_calls=tf.data.AUTOTUNE)
    return dataset.prefetch(tf.data.AUTOTUNE)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("08.4", training_batches)
# Stuck? Run labutils.hint("08.4")

# %% [markdown]
# ## The rule to remember
#
# **Keep every batch the same shape, resample each image once, and keep layers that XLA cannot
# compile out of the model. Moving work does not remove it.**
#
# Next, [lesson 09](09_python_in_the_pipeline.ipynb) augments with code that TensorFlow cannot see into.

# %%
labutils.progress("08")
