import random

import numpy as np
import pytest
import tensorflow as tf
from answers import assert_correct, assert_not_yet


def halving(height, width, size):
    ratio = 8
    while ratio > 1 and (height // ratio < size or width // ratio < size):
        ratio //= 2
    return ratio


def resized(method="bilinear", finish=lambda x: tf.cast(x, tf.uint8)):
    return lambda image, size: finish(tf.image.resize(image, (size, size), method, antialias=True))


def cards(count, shards):
    numbers = random.Random(0).sample(range(count), count)
    return [numbers[shard::shards] for shard in range(shards)]


def parse(record):
    schema = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "target": tf.io.FixedLenFeature([], tf.int64),
    }
    fields = tf.io.parse_single_example(record, schema)
    return tf.io.decode_jpeg(fields["image"]), fields["target"]


def reader(mix, parallel=3, parse=parse, **batching):
    def from_shards(files, batch_size, buffer):
        records = tf.data.TFRecordDataset(files, num_parallel_reads=parallel)
        return mix(records, buffer).map(parse).batch(batch_size, **batching)

    return from_shards


def shuffle(records, buffer):
    return records.shuffle(buffer)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("11.1", halving),
        ("11.2", resized("area")),
        ("11.2", resized("lanczos3", lambda x: tf.saturate_cast(x, tf.uint8))),
        ("11.2", resized(finish=lambda x: tf.image.convert_image_dtype(x / 255, tf.uint8, True))),
        ("11.3", cards),
        ("11.4", reader(shuffle)),
    ],
)
def test_another_right_answer_passes(exercise, answer):
    assert_correct(exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "saying"),
    [
        ("11.1", lambda h, w, size: min(h, w) // size, "only 1, 2, 4 or 8"),
        ("11.1", lambda h, w, size: halving(w, w, size), "too few"),
        ("11.1", lambda h, w, size: halving(h, w, size + 1), "larger ratio"),
        ("11.2", resized(finish=lambda x: tf.image.convert_image_dtype(x, tf.uint8)), "range"),
        ("11.2", resized(finish=tf.round), "should be uint8"),
        ("11.2", resized("nearest"), "skipping pixels"),
        ("11.3", lambda n, k: np.array_split(np.arange(n), k), "lack a whole class"),
        ("11.3", lambda n, k: [range(s, n, k) for s in range(k)], "inside each shard"),
        ("11.3", lambda n, k: cards(n - n % k, k), "lost 2"),
        ("11.4", reader(shuffle, parallel=None), "of the 3 shards"),
        ("11.4", reader(lambda records, buffer: records), "same order"),
        ("11.4", reader(lambda records, buffer: records.shuffle(buffer).cache()), "same order"),
        ("11.4", reader(shuffle, drop_remainder=True), "never came"),
        ("11.4", reader(shuffle, parse=lambda r: (parse(r)[0] / 255, parse(r)[1])), "as uint8"),
    ],
)
def test_a_wrong_answer_is_told_why(exercise, answer, saying):
    assert_not_yet(exercise, answer, saying)


def test_scaled_and_cropped_decoding_give_what_the_lesson_says():
    rows, columns = np.mgrid[:160, :240]
    jpeg = tf.io.encode_jpeg(np.dstack([rows, columns, rows]).astype(np.uint8))
    whole = tf.cast(tf.io.decode_jpeg(jpeg), tf.float32)
    eighth = tf.io.decode_jpeg(jpeg, ratio=8).numpy()
    assert np.abs(eighth - tf.image.resize(whole, (20, 30), "area")).mean() < 2
    crop = tf.io.decode_and_crop_jpeg(jpeg, [40, 60, 50, 70]).numpy()
    assert np.abs(crop - whole[40:90, 60:130]).mean() < 1
