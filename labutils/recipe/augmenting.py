"""Rotate, shift, zoom, flip and change contrast, in one compiled pass over the pixels."""

import math

import tensorflow as tf

TURN = math.radians(20)  # each limit applies in both directions
SHIFT = 0.1
ZOOM = 0.15
CONTRAST = 0.2


def augmented(batches: tf.data.Dataset, seed: int | None) -> tf.data.Dataset:
    # tf.random in a map replays its draws each epoch once a global seed is set. These do not.
    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).batch(2)
    return tf.data.Dataset.zip(batches, seeds).map(_augment, num_parallel_calls=2)


def _augment(batch: tuple[tf.Tensor, tf.Tensor], seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    images, labels = batch
    with tf.device("/CPU:0"):
        draws = tf.random.stateless_uniform((6, tf.shape(images)[0]), seed, -1.0, 1.0)
        turn, right, down, zoom, flip, contrast = tf.unstack(draws, 6)
        cos, sin = (1 + ZOOM * zoom) * tf.cos(TURN * turn), (1 + ZOOM * zoom) * tf.sin(TURN * turn)
        mirror = tf.where(flip < 0, -1.0, 1.0)
        reach = SHIFT * images.shape[1]
        moves = tf.stack([mirror * cos, -sin, reach * right, mirror * sin, cos, reach * down], 1)
        means = tf.reduce_mean(tf.cast(images[:, ::8, ::8], tf.float32), (1, 2))  # a sample will do
        pixels = warp(images, moves, 1 + CONTRAST * contrast, means)
    return tf.ensure_shape(pixels, images.shape), labels


@tf.function(jit_compile=True)
def warp(images: tf.Tensor, moves: tf.Tensor, contrast: tf.Tensor, means: tf.Tensor) -> tf.Tensor:
    """Blend the four source pixels under each output pixel, then stretch it away from `means`.

    With a row (a, b, c, d, e, f) of `moves`, the output at (x, y) from the centre shows the
    source at (ax + by + c, dx + ey + f). Past its edge, the source is mirrored.
    """
    size = images.shape[1]
    centre = (size - 1) / 2
    x = tf.range(size, dtype=tf.float32) - centre
    y = x[:, None]
    a, b, c, d, e, f = tf.unstack(moves[:, :, None, None], 6, axis=1)
    column, across = _pixel_and_fraction(a * x + b * y + c + centre, size)
    row, down = _pixel_and_fraction(d * x + e * y + f + centre, size)

    pixels = tf.reshape(images, (-1, 3))
    corner = (tf.range(tf.shape(images)[0])[:, None, None] * size + row) * size + column
    steps = (0, 1, size, size + 1) if size > 1 else (0, 0, 0, 0)
    nw, ne, sw, se = (tf.cast(tf.gather(pixels, corner + step), tf.float32) for step in steps)
    top, bottom = nw + (ne - nw) * across, sw + (se - sw) * across
    blend = top + (bottom - top) * down

    gain = contrast[:, None, None, None]
    offset = means[:, None, None, :] * (1 - gain) + 0.5
    return tf.cast(tf.clip_by_value(blend * gain + offset, 0, 255), tf.uint8)


def _pixel_and_fraction(position: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    last = size - 1
    inside = last - tf.abs(last - tf.abs(position))
    fixed = tf.clip_by_value(tf.cast(inside * 256, tf.int32), 0, max(last * 256 - 1, 0))
    return tf.bitwise.right_shift(fixed, 8), tf.cast(fixed & 255, tf.float32)[..., None] / 256
