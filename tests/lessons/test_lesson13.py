import random

import numpy as np
import pytest
import tensorflow as tf
from answers import assert_correct, assert_not_yet

Dataset = tf.data.Dataset


def repair(finish):
    """An answer that decodes in order, and leaves the rest to `finish`."""
    return lambda paths, labels, load, _: finish(
        Dataset.from_tensor_slices((paths, labels)).map(load)
    )


def flip(image, label):
    return tf.image.random_flip_left_right(image), label


def shift(image, label):
    by = tf.random.uniform([], 1, 9, tf.int32)
    return tf.concat([image[:, -by:], image[:, :-by]], axis=1), label


def shift_drawn_at_tracing(image, label):
    return tf.roll(image, random.randint(1, 8), axis=1), label


def shift_in_numpy(image, label):
    rolled = tf.numpy_function(lambda x: np.roll(x, random.randint(1, 8), 1), [image], tf.float32)
    return rolled, label


def in_arrays(paths, labels, load, batch_size):
    images = np.stack([load(tf.constant(path), 0)[0] for path in paths]).astype(np.uint8)
    return Dataset.from_tensor_slices((images, labels)).shuffle(1000).batch(batch_size)


def split(rows):
    return rows.skip(12).cache().shuffle(48).batch(8), rows.take(12).cache().batch(8)


def labels_shuffled_apart(rows):
    images, labels = (rows.map(lambda *row, i=i: row[i]).cache().shuffle(48) for i in (0, 1))
    return Dataset.zip(images, labels).batch(8)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("13.1", in_arrays),
        ("13.2", repair(lambda d: d.cache().shuffle(48).batch(8).map(flip))),
        ("13.3", repair(lambda d: split(d.shuffle(48, seed=0, reshuffle_each_iteration=False)))),
        ("13.4", in_arrays),
        ("13.5", repair(lambda d: d.cache().shuffle(48).map(shift).batch(8))),
    ],
)
def test_another_right_answer_passes(exercise, answer):
    assert_correct(exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "finish", "saying"),
    [
        ("13.1", lambda d: d.shuffle(48).batch(8), "decoded 96 photos again"),
        ("13.1", lambda d: d.shuffle(48).cache().batch(8), "same order"),
        ("13.2", lambda d: d.map(flip).cache().shuffle(48).batch(8), "same flip in two epochs"),
        ("13.2", lambda d: d.cache().shuffle(4).map(flip).batch(8), "as mixed in class"),
        ("13.2", lambda d: d.cache().shuffle(48).batch(8), "same flip, or none"),
        ("13.3", lambda d: split(d.shuffle(48)), "both training and validation"),
        ("13.3", split, "one class only"),
        ("13.4", labels_shuffled_apart, "wrong label"),
        ("13.4", lambda d: d.cache().shuffle(48).batch(8).map(lambda x, y: (x / 255, y)), "255"),
        ("13.5", lambda d: d.cache().shuffle(48).map(shift_drawn_at_tracing).batch(8), "tracing"),
        ("13.5", lambda d: d.cache().shuffle(48).map(shift_in_numpy).batch(8), "Python still"),
    ],
)
def test_a_wrong_answer_is_told_why(exercise, finish, saying):
    assert_not_yet(exercise, repair(finish), saying)
