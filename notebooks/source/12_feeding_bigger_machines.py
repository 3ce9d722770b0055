# %% [markdown]
# # 12 · Feeding bigger machines
#
# Your pipeline keeps up, so you speed up the model, or rent eight GPUs. Each of those raises the
# number of images that you need every second. What do you do when one machine cannot supply them?
#
# **After this lesson you can**
#
# - shorten a training step, and work out what that asks of the pipeline;
# - feed several devices and several machines, with no image lost or doubled;
# - run the tf.data service, know how it fails, and say how many workers you need.
#
# **About 45 minutes.** You need no GPU. One small machine can show how all of this *behaves*, but
# not what it gains, so expect counts here rather than speed-ups.

# %%
import labutils

lab = labutils.start_lesson("12")

# %% [markdown]
# Later we need two devices. TensorFlow can present one CPU as two **logical devices**, but only if
# it is asked before it has run anything. So this cell comes first.

# %%
import tensorflow as tf

try:
    halves = 2 * [tf.config.LogicalDeviceConfiguration()]
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
except RuntimeError:
    print("TensorFlow had already started. For two CPU devices, restart the kernel.")
gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
devices = gpus if len(gpus) > 1 else [cpu.name for cpu in tf.config.list_logical_devices("CPU")]
devices

# %%
own_images = None  # to use your photos: labutils.open_images("path/to/photos")
leaves = labutils.course_images("cassava", own=own_images)

# %%
import contextlib
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from labutils import models, plots

sample = leaves if len(leaves) <= 1200 else leaves.split(1000 / len(leaves))[1]  # enough to time
classes, size, batch_size = len(leaves.class_names), lab.image_size, lab.batch_size

# %% [markdown]
# ## The accelerator's side
#
# An **accelerator** is a GPU or a TPU. When it is the slow side, five settings can shorten its step.
#
# | Setting | What it does | It helps when | The catch |
# |---|---|---|---|
# | A larger batch | Spreads each step's fixed cost over more images | the device is partly idle | More memory; fewer updates, so tune the learning rate again |
# | **Mixed precision** | Calculates in 16 bits, and keeps the weights in 32 | the device has 16-bit hardware | Often slower on a CPU; the last layer should stay float32 |
# | **XLA** (`jit_compile`) | Compiles the step, and merges small operations | shapes are fixed | Compiles again for each new shape ([lesson 08](08_slow_augmentation.ipynb)) |
# | `steps_per_execution` | Runs several steps for each call from Python | steps are very short | Callbacks run only once for each group of steps |
# | `prefetch_to_device` | Copies the next batch to the GPU during this step | batches are large | It must be the last stage |
#
# On a GPU, Keras turns XLA on by itself where it can. We turn it off, to try one thing at a time.
# Each model starts from the same weights, and trains on one batch that is already in memory: this
# is lesson 01's "model alone". The batch comes from lesson 11's `fast_dataset`.

# %%
starting_weights = models.course_cnn(classes, size).get_weights()


def new_model(policy="float32", jit_compile=False, steps_per_execution=1):
    keras.mixed_precision.set_global_policy(policy)  # layers read this when they are made
    model = models.course_cnn(classes, size)
    keras.mixed_precision.set_global_policy("float32")
    model.layers[-1].dtype_policy = "float32"  # 16 bits are too coarse for probabilities
    model.set_weights(starting_weights)
    optimizer = keras.optimizers.Adam(1e-4)
    if policy == "mixed_float16":  # keeps tiny gradients from rounding to zero
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    options = {"jit_compile": jit_compile, "steps_per_execution": steps_per_execution}
    model.compile(optimizer, "sparse_categorical_crossentropy", **options)
    return model


# %%
cached = labutils.fast_dataset(sample, size, batch_size, cache="memory")
one_batch = tf.data.Dataset.from_tensors(next(iter(cached))).repeat()
larger = tf.data.Dataset.from_tensors(next(iter(one_batch.rebatch(4 * batch_size)))).repeat()
to_device = tf.data.experimental.prefetch_to_device(gpus[0] if gpus else "/CPU:0", buffer_size=2)
sixteen_bits = "mixed_float16" if gpus else "mixed_bfloat16"
plain = new_model()
trials = {
    "plain": (plain, one_batch),
    "batch 4 times as large": (plain, larger),
    "mixed precision": (new_model(policy=sixteen_bits), one_batch),
    "XLA": (new_model(jit_compile=True), one_batch),
    "8 steps per execution": (new_model(steps_per_execution=8), one_batch),
    "prefetch to device": (plain, one_batch.apply(to_device)),
}

# %% [markdown]
# **Predict.** Which of the five will help on your machine, and which will hurt?

# %%
steps = lab.pick(smoke=8, quick=64, full=64)
tried = []
for name, (model, batches) in trials.items():
    untrained = model.get_weights()
    tried.append(labutils.timed_fit(model, batches, lab.epochs, name=name, steps_per_epoch=steps))
    model.set_weights(untrained)
    losses = tried[-1].epochs["loss"]
    assert np.isfinite(losses).all() and losses.iloc[-1] <= losses.iloc[0]  # it still learns
rates = {run.name: run.images_per_second for run in tried}
plots.bars(rates, "images per second", f"The model alone, on {'a GPU' if gpus else 'a CPU'}")
pd.DataFrame([run.summary for run in tried])[["first_epoch_s", "step_ms", "images_per_s"]]

# %% [markdown]
# Compare each bar with "plain", and treat a small gap as noise. A CPU says little about a GPU:
# mixed precision and XLA may well lose here, and prefetching to the device has nothing to copy, so
# that row is a second "plain". Keep a setting only when it wins on the hardware that you train on.
#
# ### A faster step brings the stall back
#
# The longest bar is also a **demand**: the images that the pipeline must now **supply** every
# second. We take a pipeline that decodes every photo in every epoch, as it must when a set is too
# large to cache, and one that reads from memory. A simulated accelerator plays the faster and
# faster step. It starts at twice the time that the first pipeline needs for a batch.
#
# **Predict.** At which speed do the two lines part?

# %%
from_files = labutils.fast_dataset(sample, size, batch_size, pure_tensorflow=True)
supply = labutils.race({"files": from_files, "memory": cached}, repeats=1)["later_images_per_s"]
speeds = lab.pick(smoke=[1, 8], quick=[1, 2, 4, 8], full=[1, 2, 4, 8])
paced = {"decoding every epoch": [], "from memory": []}
for speed in speeds:
    model = models.simulated_accelerator(2 * batch_size / supply["files"] / speed)
    for (name, runs), batches in zip(paced.items(), (from_files, cached), strict=True):
        runs.append(labutils.timed_fit(model, batches.take(50), profile=speed == 8, name=name))

# %%
_, (left, right) = plt.subplots(1, 2)
for (name, runs), marker in zip(paced.items(), "os", strict=True):
    left.plot(speeds, [run.images_per_second for run in runs], marker=marker, label=name)
    right.plot(speeds, [100 * run.wait_share for run in runs], marker=marker)
left.set(ylabel="images per second", ylim=0, title=f"Simulated steps: {leaves.description}")
right.set(ylabel="% of the time waiting", ylim=(0, 100))
for axes in (left, right):
    axes.set(xlabel="speed of the step (1 = the slowest)", xticks=speeds)
left.legend()
plt.show()

# %%
fastest = [runs[-1] for runs in paced.values()]
plots.timeline(
    *fastest, title=f"The fastest step, with each pipeline: {leaves.description}", steps=12
)

# %% [markdown]
# With the slow step, both pipelines are good enough. Somewhere past twice that speed, demand
# overtakes the supply from files. That line then stops climbing, apart from noise, and every gain
# on the accelerator's side turns into waiting. The timeline shows it: after a long first wait, while
# the pipeline starts up, it waits before step after step. So when you have tuned the model, measure
# the wait again.
#
# ### Exercise 12.1: the demand
#
# Each of `device_count` devices trains on its own `batch_size` images in every step, all at the
# same time. A step takes `step_ms` milliseconds. How many images a second do they need in all?


# %% tags=["exercise"]
def images_needed(batch_size, device_count, step_ms):
    # SOLUTION
    return batch_size * device_count / (step_ms / 1000)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("12.1", images_needed)
# Stuck? Run labutils.hint("12.1")

# %% [markdown]
# ## Several devices
#
# `tf.distribute.MirroredStrategy` keeps a copy of the model, a **replica**, on each device. In a
# step, each replica trains on its share of the batch, and their gradients are combined so that the
# copies stay equal. The batch that your pipeline makes is the **global batch**, for all of them.
#
# **Predict.** With batches of four numbers, what does each replica get?

# %%
strategy = tf.distribute.MirroredStrategy(devices)
numbers = tf.data.Dataset.range(8).batch(4)
for step, batch in enumerate(strategy.experimental_distribute_dataset(numbers), start=1):
    shares = strategy.experimental_local_results(batch)
    print(f"Step {step}:", " and ".join(str(share.numpy()) for share in shares))

# %% [markdown]
# The batch is divided, not copied. To keep each device as busy as before, multiply the batch size
# by the number of replicas. `fit` does the dividing for any model made in the strategy's `scope`.
# We keep whole batches only, so that no replica is left with an empty share.

# %%
global_batch = batch_size * strategy.num_replicas_in_sync
for_all = cached.repeat().rebatch(global_batch, drop_remainder=True)
with strategy.scope():
    mirrored = models.small_cnn(classes, size)
single = models.small_cnn(classes, size)
options = {"epochs": lab.epochs, "profile": True, "steps_per_epoch": steps}
runs = [
    labutils.timed_fit(single, cached.repeat(), name="one device", **options),
    labutils.timed_fit(mirrored, for_all, name=f"{len(devices)} replicas", **options),
]
pd.DataFrame([run.summary for run in runs])[["step_ms", "images_per_s", "wait_share"]]

# %%
copies = strategy.experimental_local_results(mirrored.trainable_weights[0].value)
assert all(np.allclose(copy.numpy(), copies[0].numpy()) for copy in copies)
assert runs[1].epochs["images"].iloc[-1] == steps * global_batch
print(f"Each step took {global_batch} images, and the {len(copies)} copies of the model agree.")

# %% [markdown]
# Logical devices share the same cores, so expect no doubling. A change in the rate here comes
# from the larger batch and from the cost of keeping the copies equal. With real GPUs the rate can
# grow almost in step with their number, and so does the demand on the one pipeline that feeds them.
#
# ### Several machines: sharding
#
# With `MultiWorkerMirroredStrategy`, each machine (a **host**) runs a pipeline of its own, and must
# read its own part of the data, called a **shard**. (Lesson 11's shards were files. This kind need
# not be.) `shard(n, i)` keeps every `n`th element, starting at number `i`. TensorFlow tries to
# shard for you. But unless the data is a set of record files, it does so at the very end, so each
# host decodes everything and throws most of it away.
#
# To take charge, pass a function to `strategy.distribute_datasets_from_function`. It is called once
# on each host, with a **context** that says which host this is. It returns batches for *one
# replica*, and TensorFlow neither shards nor divides them further.


# %%
def numbers_for_host(context):
    mine = tf.data.Dataset.range(8).shard(context.num_input_pipelines, context.input_pipeline_id)
    return mine.batch(context.get_per_replica_batch_size(global_batch_size=4))


contexts = [tf.distribute.InputContext(2, host, num_replicas_in_sync=2) for host in (0, 1)]
for context in contexts:  # we play both hosts ourselves
    batches = [batch.tolist() for batch in numbers_for_host(context).as_numpy_iterator()]
    print(f"Host {context.input_pipeline_id} of 2 reads {batches}")

# %% [markdown]
# **Predict.** Training also needs a shuffle. Does it matter whether that comes before the shard?


# %%
def plot_visits(visits_by_name, title):
    """Of the sample's photos, how many came 0, 1 or 2 times in an epoch?"""
    _, panels = plt.subplots(1, len(visits_by_name), sharey=True, figsize=(8.5, 2.6))
    for axes, (name, visits) in zip(panels, visits_by_name.items(), strict=True):
        tally = Counter(visits[number] for number in range(len(sample)))
        heights = [tally[times] for times in range(3)]
        axes.bar_label(axes.bar(["never", "once", "twice"], heights, color=["C3", "C0", "C1"]))
        axes.set(title=name, ylim=(0, 1.15 * len(sample)))
    panels[0].set_ylabel("photos")
    plt.suptitle(f"{title}: {leaves.description}", x=0.01, ha="left")
    plt.show()


# %%
everything = tf.data.Dataset.range(len(sample))
visits = {"shuffle, then shard": Counter(), "shard, then shuffle": Counter()}
for host in (0, 1):  # each host has random numbers of its own
    early = everything.shuffle(len(sample), seed=host).shard(2, host)
    late = everything.shard(2, host).shuffle(len(sample), seed=host)
    for counter, dataset in zip(visits.values(), (early, late), strict=True):
        counter.update(dataset.as_numpy_iterator())
assert visits["shard, then shuffle"] == Counter(range(len(sample)))
plot_visits(visits, "One epoch on two hosts")

# %% [markdown]
# When each host shuffles first, they take their halves from different orders. About a quarter of
# the photos are missed and a quarter come twice, though the total looks right. Shard first.
#
# ### Exercise 12.2: one host's share
#
# This function has three faults. Write a version in which the hosts together give each photo once
# an epoch, freshly shuffled, in batches for one replica, and no host decodes another's photos.
#
# ```python
# def faulty(context, files, load, global_batch):  # files: (path, label) pairs
#     photos = files.shuffle(len(files)).map(load)
#     photos = photos.shard(context.num_input_pipelines, context.input_pipeline_id)
#     return photos.batch(global_batch)
# ```


# %% tags=["exercise"]
def host_batches(context, files, load, global_batch):
    # SOLUTION
    mine = files.shard(context.num_input_pipelines, context.input_pipeline_id)
    photos = mine.shuffle(len(files)).map(load, num_parallel_calls=tf.data.AUTOTUNE)
    return photos.batch(context.get_per_replica_batch_size(global_batch))
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("12.2", host_batches)
# Stuck? Run labutils.hint("12.2")

# %% [markdown]
# ## The tf.data service
#
# A host with eight GPUs may not have the cores to decode for them. The **tf.data service** moves
# the pipeline to other, cheaper machines. It has three parts:
#
# ```text
#                      the pipeline's graph                   graph, and which photos
# client (training)  ----------------------->  dispatcher  ---------------------------->  workers
#         ^                                                                                  |
#         +------------------------------------ batches -------------------------------------+
# ```
#
# The **dispatcher** hands out the work, and sees no pixels. The **workers** run the pipeline. They
# are separate programs, and not the threads of lesson 02's `workers`. The **client**, your training
# program, fetches finished batches straight from them.
#
# > **The service has no password and no encryption, and it listens on every network interface.**
# > TensorFlow has no setting to prevent that. While it runs, anyone who can reach your machine can
# > send it a pipeline, and so read or write files as you. Start it only behind a firewall or on a
# > network that you trust, and not on a computer that you share with strangers.
#
# So nothing starts unless you choose. To opt in, change the next line to `allow_service = True`.
# The service then runs during one cell, and we connect to it only through this machine's own
# address, 127.0.0.1. If you leave it off, the rest of the lesson and all its exercises still work,
# and the solution notebook shows the results.

# %%
allow_service = os.environ.get("LABUTILS_ALLOW_SERVICE") == "1"

# %% [markdown]
# ### Starting it, and being sure that it ends
#
# One short script plays either part. It serves until its standard input closes, which the system
# does for us even if this notebook's kernel crashes.

# %%
SERVER = '''\
"""serve.py dispatcher HOST:PORT, or serve.py worker HOST:PORT DISPATCHER_HOST:PORT"""
import faulthandler, os, sys

faulthandler.dump_traceback_later(120, exit=True)  # give up if starting takes two minutes
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # leave the GPUs to training
import tensorflow as tf

service = tf.data.experimental.service
role, address = sys.argv[1:3]
port = int(address.rpartition(":")[2])
if role == "dispatcher":
    server = service.DispatchServer(service.DispatcherConfig(port=port))
else:
    config = service.WorkerConfig(sys.argv[3], address, port, heartbeat_interval_ms=200)
    server = service.WorkerServer(config)
faulthandler.cancel_dump_traceback_later()
try:
    print("ready", flush=True)
    sys.stdin.read()
finally:
    os._exit(0)
'''
script = lab.folder / "serve.py"
script.write_text(SERVER, encoding="utf-8")
print(f"Wrote {script.as_posix()}")

# %% [markdown]
# `Cluster` runs that script in separate processes, as it would run on separate machines. Leaving
# its `with` block ends them all, even after an error or an interrupt.


# %%
class Cluster(contextlib.ExitStack):
    def start(self, *arguments):
        if not allow_service:
            raise PermissionError("Read the warning above, then set allow_service = True.")
        os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112  (never go through a proxy)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        command = [sys.executable, str(script), *arguments]
        process = self.enter_context(subprocess.Popen(command, **pipes))
        self.callback(process.kill)
        return process

    def wait_for(self, *processes):
        if not all(process.stdout.readline() for process in processes):
            raise RuntimeError(f"A server did not start. Run {script} in a terminal to see why.")


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in held]


# %% [markdown]
# On the client's side, the service is one more stage: `distribute`. Everything before it runs on
# the workers, and everything after it runs here.
#
# A client whose workers have died raises no error. It waits for them for ever. So we read through
# `patiently`, which does the waiting in another thread and gives up with a `TimeoutError`.

# %%
Sharding = tf.data.experimental.service.ShardingPolicy


def served(dataset, dispatcher, policy=Sharding.DYNAMIC):
    return dataset.apply(tf.data.experimental.service.distribute(policy, f"grpc://{dispatcher}"))


def patiently(job, seconds=120):
    outcome = Future()

    def work():
        try:
            outcome.set_result(job())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return outcome.result(seconds)


# %% [markdown]
# ### Four experiments
#
# We write them down first and then run them together, so that the service is up only briefly. In
# this pipeline each photo carries its number in place of its label, so we can count what arrives.


# %%
def load(path, number):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    return tf.cast(tf.image.resize(image, (size, size)), tf.uint8), number


files = tf.data.Dataset.from_tensor_slices((sample.paths, np.arange(len(sample))))
numbered = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(batch_size)

# %% [markdown]
# **1. Who reads what?** The **sharding policy** says how workers share the data. With `OFF`, each
# runs the whole pipeline. With `DYNAMIC`, each asks the dispatcher for the next element of the
# source, here a path, whenever it needs one. (`FILE`, `DATA` and `HINT` give fixed shards, and need
# a fixed list of workers.)
#
# **Predict.** With two workers, how often does each photo come under each policy?


# %%
def count_visits(dispatcher, policy):
    batches = served(numbered, dispatcher, policy)
    return Counter(number for _, numbers in batches.as_numpy_iterator() for number in numbers)


# %% [markdown]
# **2. Python in the pipeline.** This one has a `numpy_function`, as in
# [lesson 09](09_python_in_the_pipeline.ipynb). **Predict.** Can a worker run it?


# %%
def try_python(dispatcher):
    with_python = numbered.map(lambda images, _: tf.numpy_function(np.flip, [images], tf.uint8))
    try:
        next(iter(served(with_python, dispatcher)))
    except tf.errors.OpError as error:
        cause = re.search(r"(callback|Could not find callback).*", error.message)
        return f"{type(error).__name__}: {cause[0] if cause else error.message[:200]}"
    return "It ran."


# %% [markdown]
# **3. Training.** The same model and pipeline, first run here and then through the service.
# **Predict.** The workers share this machine's cores. What will they gain?


# %%
def train_both_ways(dispatcher):
    endless = from_files.repeat()
    ways = {"in this process": endless, "through the service": served(endless, dispatcher)}
    return [
        labutils.timed_fit(single, batches.prefetch(2), name=name, **options)
        for name, batches in ways.items()
    ]


# %% [markdown]
# **4. A worker dies.** A quarter of the way through an epoch we kill one worker. We start a new one
# at the same address straight away, as a cluster would, and that takes some seconds.
#
# **Predict.** Does the client get an error? Are photos lost, or repeated?


# %%
def lose_a_worker(dispatcher, victim, replace):
    batches = patiently(lambda: served(numbered, dispatcher).as_numpy_iterator())
    start, arrivals, killed_at = time.perf_counter(), [], None
    while batch := patiently(lambda: next(batches, None)):
        arrivals += [(time.perf_counter() - start, number) for number in batch[1]]
        if killed_at is None and len(arrivals) >= len(sample) / 4:
            victim.kill()
            victim.wait()
            killed_at = time.perf_counter() - start
            replace()
    return pd.DataFrame(arrivals, columns=["time", "photo"]), killed_at, time.perf_counter() - start


# %%
if allow_service:
    with Cluster() as cluster:
        dispatcher, first, second = free_addresses(3)
        servers = [cluster.start("dispatcher", dispatcher)]
        servers += [cluster.start("worker", address, dispatcher) for address in (first, second)]
        cluster.wait_for(*servers)
        visits = {
            "sharding OFF": patiently(lambda: count_visits(dispatcher, Sharding.OFF)),
            "DYNAMIC sharding": patiently(lambda: count_visits(dispatcher, Sharding.DYNAMIC)),
        }
        python_result = patiently(lambda: try_python(dispatcher))
        service_runs = patiently(lambda: train_both_ways(dispatcher), seconds=240)
        arrivals, killed_at, ended_at = lose_a_worker(
            dispatcher,
            servers[2],
            lambda: servers.append(cluster.start("worker", second, dispatcher)),
        )
    assert all(server.poll() is not None for server in servers)
    print(f"The experiments are done, and all {len(servers)} server processes have ended.")
else:
    print("The service is off, so the next four cells show nothing. The text says what happens.")

# %% [markdown]
# ### Result 1: without sharding, every worker sends everything

# %%
if allow_service:
    assert visits["sharding OFF"] == Counter(2 * list(range(len(sample))))
    assert visits["DYNAMIC sharding"] == Counter(range(len(sample)))
    plot_visits(visits, "One epoch from two workers")

# %% [markdown]
# With `OFF`, two workers give each photo twice, and ten would give it ten times. That suits endless
# training in which each worker shuffles differently, but an "epoch" is no longer one pass. `DYNAMIC`
# gives each photo once. Its order is not repeatable, and each worker may end on a short batch.
#
# ### Result 2: Python stays behind

# %%
if allow_service:
    print(python_result)
    assert python_result != "It ran."

# %% [markdown]
# The client sends the workers a graph of TensorFlow operations. For a Python function, the graph
# holds only a ticket, such as `pyfunc_3`, to code in *this* process, and the worker finds nothing
# under that name. The same goes for `py_function`, `from_generator` and `to_tf_dataset`. A worker
# started inside your own process does find the function, so such a trial proves nothing.
#
# Rewrite the step with TensorFlow operations, or move it after `distribute`. This is why we gave
# `fast_dataset` the option `pure_tensorflow=True`: its usual decoder runs in Python.
#
# ### Result 3: the work moves, and does not shrink

# %%
if allow_service:
    plots.timeline(*service_runs, title=f"Where the decoding happens: {leaves.description}")
    print(*service_runs, sep="\n")

# %% [markdown]
# In the second timeline the decoding has gone, because the trace covers only this process. It still
# happens, on the same cores, and now each batch must also be packed, sent and unpacked. So expect
# **no speed-up** on one machine. The service pays only when the workers bring cores of their own,
# and only if training was input-bound.
#
# ### Result 4: at most once

# %%
if allow_service:
    assert arrivals["photo"].is_unique
    print(f"{len(arrivals)} of {len(sample)} photos came, none twice, and there was no error.")
    _, axes = plt.subplots(figsize=(8.5, 2.8))
    counts = [0, *range(1, len(arrivals) + 1), len(arrivals)]
    axes.step([0, *arrivals["time"], ended_at], counts, where="post", label="photos received")
    axes.axhline(len(sample), color="C6", linestyle=":", label="the whole set")
    axes.axvline(killed_at, color="C3", linestyle="--", label="worker killed")
    axes.plot(ended_at, len(arrivals), "ko", label="epoch ends")
    axes.set(xlabel="seconds", ylabel="photos", title=f"Losing a worker: {leaves.description}")
    axes.legend(loc="lower right")
    plt.show()

# %% [markdown]
# The other worker carries on, so the line keeps rising after the kill. But there are two costs.
#
# - **The photos that the dead worker held are lost** for this epoch, without a word. The dispatcher
#   never hands an element out twice, so the promise is *at most once*. A shuffle buffer on the worker
#   would be lost too. Training hardly notices, but do not evaluate a model this way.
# - **The epoch cannot end until the worker is back**, because the client waits to hear that every
#   worker has finished. That is the flat stretch before the dot, unless your epoch outlasted the
#   restart. So have workers restarted automatically, at the same address.
#
# ### On several hosts
#
# Copy `serve.py` to each machine. All need the same TensorFlow version, and every worker must find
# the photos **at the same path**, so use shared storage. With your own private addresses, run each
# of these in a terminal that stays open. Ctrl+C ends it.
#
# ```sh
# python serve.py dispatcher 10.0.0.1:5050                # on 10.0.0.1, first
# python serve.py worker 10.0.0.2:5051 10.0.0.1:5050      # on 10.0.0.2
# python serve.py worker 10.0.0.3:5051 10.0.0.1:5050      # on 10.0.0.3
# ```
#
# Then train on `served(dataset, "10.0.0.1:5050").prefetch(2)`. The client must be able to reach both
# ports, and the firewall should let nobody else do so. If several training hosts are to divide one
# epoch between them, give `distribute` the same `job_name` on each. The dispatcher survives a
# restart only with `work_dir` and `fault_tolerant_mode=True` in its `DispatcherConfig`.
#
# ## How many workers?
#
# Divide the demand by what one worker can supply. We measured that earlier, when we raced the
# pipeline alone on this machine. Here is the sum for eight devices with 32 images each, if every
# worker were a machine like this one. It is arithmetic, not a measurement.

# %%
step_ms = pd.Index([400, 200, 100, 50, 25], name="step_ms")
demand = 8 * 32 * 1000 / step_ms.to_numpy()
print(f"One worker supplies about {supply['files']:,.0f} images a second ({leaves.description}).")
sums = {
    "images per second": demand,
    "workers' worth": demand / supply["files"],
    "network, MB/s as uint8": demand * size * size * 3 / 1e6,
}
pd.DataFrame(sums, step_ms).round(1)

# %% [markdown]
# Halve the step, and you need twice the workers. Watch the last column too: every batch crosses the
# client's network link, and a gigabit link carries at most 125 MB/s. Floats would take four times
# as much. And before you rent anything, remember that caching or smaller files
# ([lesson 11](11_decode_less_store_better.ipynb)) may raise the supply more than ten workers would.
#
# ### Exercise 12.3: size the cluster
#
# Training takes `global_batch` images every `step_seconds`, and one worker can supply `worker_rate`
# images a second. Workers have slow moments, so plan to use at most 80% of that rate. What is the
# smallest number of workers that will do?


# %% tags=["exercise"]
def workers_needed(global_batch, step_seconds, worker_rate):
    # SOLUTION
    return int(np.ceil(global_batch / step_seconds / (0.8 * worker_rate)))
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("12.3", workers_needed)
# Stuck? Run labutils.hint("12.3")

# %% [markdown]
# ### Exercise 12.4: a pipeline fit to send
#
# This pipeline works in a notebook, fails on a real worker, and would waste the network if it ran.
#
# ```python
# def read_with_pillow(path):
#     return np.float32(PIL.Image.open(path.decode()).convert("RGB").resize((size, size)))
#
# files = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
# files.map(lambda path, label: (tf.numpy_function(read_with_pillow, [path], tf.float32), label))
# ```
#
# Write one that workers can run. It reads the JPEG files itself, shuffles, and gives batches of
# uint8 `(images, labels)`. Leave out `distribute`: the check reads your pipeline's graph and runs
# it here, and starts no service.


# %% tags=["exercise"]
def worker_batches(paths, labels, size, batch_size):
    # SOLUTION
    def read(path, label):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        image = tf.image.resize(image, (size, size), antialias=True)
        return tf.cast(tf.round(image), tf.uint8), label

    pairs = tf.data.Dataset.from_tensor_slices((paths, labels)).shuffle(len(paths))
    return pairs.map(read, num_parallel_calls=tf.data.AUTOTUNE).batch(batch_size)
    # BLANK
    # return labutils.todo()
    # END


# %% tags=["check"]
labutils.check("12.4", worker_batches)
# Stuck? Run labutils.hint("12.4")

# %% [markdown]
# ## The rule to remember
#
# **Every faster step and every extra device raises the demand for images, so measure the wait
# again. Shard before you shuffle or decode. Add machines last, and count what they deliver.**
#
# In [the capstone](13_capstone.ipynb), nobody tells you what is wrong.

# %%
labutils.progress("12")
