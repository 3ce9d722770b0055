# %% [markdown]
# # 00 · Set-up: does TensorFlow see the GPU, and where is the data?
#
# Image training is often slow for a reason that has nothing to do with the model: the code that
# loads the images cannot keep up. This course teaches one habit against that: **measure, find the
# slow stage, fix it, and prove that the data is still right.** You need to have trained one Keras
# model. You need no GPU, no account and no download.
#
# There are three levels. Lessons 00 to 05 teach loading and measuring, 06 to 10 mend real cases,
# and 11 to 13 go further.
#
# **After this lesson you can**
#
# - check whether TensorFlow sees a GPU, and name the fix if it should and does not;
# - describe the course's two datasets, and why their photos cost so much to load;
# - solve an exercise, check it and ask for a hint.
#
# **About 15 minutes.** Run each cell with Shift+Enter, from the top down.

# %%
import labutils

lab = labutils.start_lesson("00")

# %% [markdown]
# `labutils` is the course's helper package. It finds data, holds the stopwatch, draws figures and
# checks answers. Everything that you are here to learn is written out in the cells.
#
# Every lesson starts by naming its **scale**, which sets how much data and how large a model it uses.
#
# | Scale | Chosen when | Size |
# |---|---|---|
# | `quick` | there is no GPU | a few hundred photos and small models: a few minutes of computing a lesson |
# | `full` | there is a GPU | whole datasets if you have them, and full-sized models |
# | `smoke` | you ask for it | tiny, for testing; its timings mean little |
#
# To choose for yourself, put `import os; os.environ["LABUTILS_SCALE"] = "quick"` at the top of the
# cell above. Your timings will differ from ours and from run to run, so the lessons compare bars
# with each other, and never with a fixed number. Close other heavy programs while you work.
#
# The cells take their sizes from `lab`, as in `lab.batch_size`.
# `lab.pick(smoke=..., quick=..., full=...)` gives the value for your scale, and `lab.scratch()`
# gives a new, empty folder to work in.
#
# ## Does TensorFlow see a GPU?
#
# Ask this first whenever training is slow. If TensorFlow cannot use your GPU, it raises no error:
# it trains on the CPU, many times slower, and no change to the loading code will help.

# %%
import math
from pathlib import Path

import pandas as pd
import tensorflow as tf
from PIL import Image

from labutils import plots

tf.config.list_physical_devices("GPU")

# %% [markdown]
# An empty list means no GPU. To use an NVIDIA card, TensorFlow needs a chain of things:
#
# 1. the **driver**, which lets the operating system talk to the card;
# 2. a TensorFlow **built for CUDA**, NVIDIA's platform for computing on it;
# 3. the **CUDA libraries**, which the optional part of the install, `tensorflow[and-cuda]`, adds;
# 4. **`ptxas`**, a program that compiles code for the card. Without it, TensorFlow's compiler, XLA,
#    may fail or fall back to a much slower route (lesson 08).
#
# The report looks at each link, and ends with the next step for this machine. Note the number of
# cores too: images are loaded on the CPU, even when the model runs on a GPU.

# %%
labutils.machine_report()

# %% [markdown]
# | Where you are | Why there is no GPU | The fix |
# |---|---|---|
# | Native Windows | TensorFlow dropped GPU support there in 2.11, whatever you install | Use WSL2 (Linux inside Windows), and follow the Linux rows |
# | Linux, and `nvidia-smi` fails | No driver, or no NVIDIA card | Install NVIDIA's driver and reboot |
# | Linux, and `nvidia-smi` works | The CUDA libraries are missing | `pip install "tensorflow[and-cuda]"`, then restart the kernel. `python run.py` installs them for you |
# | macOS | There is no CUDA for a Mac | Stay on the CPU, or use Colab. Apple's `tensorflow-metal` plug-in suits only some TensorFlow versions |
# | Colab | The default runtime has none | Runtime > Change runtime type > a GPU |
#
# No GPU at all? Carry on. Every lesson runs without one, and says where a GPU would change the result.
#
# ## The two datasets
#
# The course uses two datasets from Kaggle. They are several gigabytes each, so unless you have
# fetched them you get a **stand-in**: pictures that the course draws itself, with the real folder
# layout, file names, class balance and pixel sizes, and about the real file sizes. They cost about
# as much to load as the real photos. An accuracy on them says nothing about real fruit or leaves.
#
# The first run of the next cell draws them, which can take a minute.

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
fruit = labutils.course_images("date_fruit", own=own_images)
leaves = labutils.course_images("cassava", own=own_images)

# %% [markdown]
# ### Date Fruit: a folder for each class
#
# The real set has 1,658 photos of nine kinds of date, straight from a camera, by W. S. N. Alhamdan
# and J. M. Howe (2021). A photo's label is the name of its folder.

# %%
for path in fruit.paths[:: len(fruit) // 3]:
    print(Path(path).relative_to(fruit.root).as_posix())
plots.samples(fruit, count=10)

# %% [markdown]
# ### Cassava: one folder and a table
#
# The real set has 21,397 photos of cassava plants, healthy or with one of four diseases, from
# Makerere AI Lab and Uganda's National Crops Resources Research Institute. They all sit in one
# folder, and a CSV file gives each one's label.

# %%
pd.read_csv(leaves.root / "train.csv").head(3)

# %%
plots.samples(leaves, count=5)
plots.class_balance(leaves)

# %%
commonest = pd.Series(leaves.labels).value_counts(normalize=True).iloc[0]
print(f"Always answering the commonest class scores {commonest:.1%}.")

# %% [markdown]
# That score is the **majority baseline**. A model that only matches it has learnt nothing, however
# good the number sounds.
#
# ## Why loading is work
#
# A JPEG file is compressed. Before a model can use it, it must be **decoded** into pixels, at three
# bytes each (red, green and blue), and then shrunk to the size that the model takes.
#
# **Predict.** How many times larger than its file is a decoded photo? And how much of it reaches the model?


# %%
def megabytes(images):
    path = Path(images.paths[-1])
    with Image.open(path) as photo:
        width, height = photo.size
    return {
        "the file": path.stat().st_size / 1e6,
        f"decoded, {width} × {height}": width * height * 3 / 1e6,
        f"resized, {lab.image_size} × {lab.image_size}": lab.image_size**2 * 3 / 1e6,
    }


# %%
plots.bars(megabytes(fruit), "megabytes", f"One photo: {fruit.description}")
plots.bars(megabytes(leaves), "megabytes", f"One photo: {leaves.description}")

# %% [markdown]
# The middle bar is the work, and the bottom bar is what we wanted from it. A plain loader does that
# work for every photo in every **epoch** (one pass over the training data). Much of this course is
# about doing it less often, on more cores, or while the model is busy anyway.
#
# ## How exercises work
#
# An exercise is a cell with a blank, written `labutils.todo()` or `...`. Replace the blank, keep the
# name of the function, and run the cell. Then run the check below it, which answers in one of three ways:
#
# - **not attempted**: the blank is still there. You may skip an exercise, as nothing later depends on it;
# - **not yet**: with what the check saw, and a nudge;
# - **correct**.
#
# A check looks at what your code does, never at how it is written or how long it takes, so any right
# answer passes. `labutils.hint` gives one more hint each time you run it.
#
# ### Exercise 00.1: batches in an epoch
#
# A model takes its images in groups, called **batches**. How many batches make one epoch, if every
# image is used exactly once? Try a wrong answer too, to see what the check says.


# %% tags=["exercise"]
def batches_per_epoch(image_count, batch_size):
    # SOLUTION
    return math.ceil(image_count / batch_size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("00.1", batches_per_epoch)
# Stuck? Run labutils.hint("00.1")

# %% [markdown]
# ## The real photos, or your own
#
# Nothing is downloaded unless you ask. Once a real set is there, every lesson uses it.
#
# ```python
# labutils.fetch_data("date_fruit")  # about 3.5 GB
# labutils.fetch_data("cassava")     # about 6.2 GB; needs a Kaggle account that has accepted the rules
# ```
#
# To follow a lesson on your own photos, change its `own_images` line. `open_images` takes a folder
# for each class, or a folder and `labels="labels.csv"`. Your files are never changed.
#
# ## The rule to remember
#
# **Before you tune anything, check that TensorFlow sees the device you think it is using.**
#
# Next, [lesson 01](01_is_my_model_waiting.ipynb) finds out whether a model is waiting for its
# images. Each lesson ends with your score, and `labutils.progress()` shows the whole course.

# %%
labutils.progress("00")
