"""Turn a batch of image numbers into pixels: from the store if it has them, else from the files."""

import atexit
import gc
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from labutils.recipe.decoding import decode_small
from labutils.recipe.stores import Store

TENSOR_ALIGNMENT = 64  # bytes


class BatchLoader:
    """Python runs once a batch. The decoders release the GIL, so threads use every core."""

    def __init__(self, paths: Sequence[str], size: int, store: Store) -> None:
        self._paths, self._size, self._store = list(paths), size, store
        self._decoders = ThreadPoolExecutor(usable_cores(), thread_name_prefix="fast_dataset")

    def load(self, indices: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.numpy_function(self._fill_batch, [indices], tf.uint8)
        return tf.ensure_shape(pixels, (None, self._size, self._size, 3)), labels

    def options(self) -> tf.data.Options:
        """Threads for the pipeline alone, so that waiting for a decode holds up no model."""
        options = tf.data.Options()
        options.threading.private_threadpool_size = usable_cores() + 2
        return options

    def _fill_batch(self, indices: np.ndarray) -> np.ndarray:
        batch = _aligned_empty((len(indices), self._size, self._size, 3))
        jobs = [
            self._decoders.submit(self._decode, index, row)
            for index, row in zip(indices.tolist(), batch, strict=True)
            if not self._store.read(index, row)
        ]
        for job in reversed(jobs):  # the last one first, so that this thread wakes once
            job.result()
        return batch

    def _decode(self, index: int, row: np.ndarray) -> None:
        row[:] = decode_small(self._paths[index], self._size)
        self._store.write(index, row)


@atexit.register
def _end_iterators() -> None:
    """An iterator left mid-epoch calls Python while Python shuts down, and then hangs for ever.

    Iterators have no `close`, but emptying one frees its handle, which stops its threads.
    """
    for thing in gc.get_objects():
        if tf.data.Iterator in type(thing).__mro__:
            vars(thing).clear()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """An array that TensorFlow can use where it lies. Any other it would copy."""
    length = math.prod(shape)
    spare = np.empty(length + TENSOR_ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % TENSOR_ALIGNMENT
    return spare[start : start + length].reshape(shape)
