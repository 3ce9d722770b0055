"""Lesson 11: decode less, store better."""

import tempfile
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from labutils.course import kit
from labutils.course.exercise import NotYet, exercise
from labutils.images.image_set import ImageSet


@exercise(
    "11.1",
    answer="best_ratio",
    title="Choose the ratio",
    hints=[
        "A ratio divides both sides, so the shorter side is the first to fall below `size`.",
        "Try 8, then 4, then 2. If none leaves enough pixels, the answer is 1.",
        "`max(r for r in (1, 2, 4, 8) if r == 1 or min(height, width) >= r * size)`",
    ],
)
def judge_best_ratio(answer: Any) -> str:
    kit.expect_function(answer, "best_ratio(height, width, size)")
    for height, width, size, best in [
        (2304, 3456, 224, 8),
        (600, 800, 200, 2),
        (800, 600, 200, 2),
        (600, 800, 300, 2),
        (3456, 5184, 64, 8),
        (1000, 1000, 224, 4),
        (300, 400, 224, 1),
        (100, 150, 224, 1),
    ]:
        given = answer(height, width, size)
        given = given.numpy() if isinstance(given, tf.Tensor) else given
        if not isinstance(given, Real) or given not in (1, 2, 4, 8):
            nudge = "`decode_jpeg` takes only 1, 2, 4 or 8."
        elif given == best:
            continue
        elif float(given) > best:
            left = min(height, width) / float(given)
            nudge = f"That leaves {left:g} pixels on the shorter side, which is too few."
        else:
            nudge = f"A larger ratio still leaves at least {size} pixels on both sides."
        raise NotYet(f"For {height} by {width} pixels and size {size}, you gave {given}. {nudge}")
    return "It is right for wide, tall, huge and tiny photos, and when the fit is exact."


@exercise(
    "11.2",
    answer="resize_to_uint8",
    title="The resize that ruins the picture",
    hints=[
        "Print the lowest and highest value after each line. What range does each step expect?",
        "`convert_image_dtype` takes floats to run from 0 to 1, but `resize` leaves them 0 to 255.",
        "`tf.cast(tf.round(tf.image.resize(image, (size, size), antialias=True)), tf.uint8)`",
    ],
)
def judge_resize_to_uint8(answer: Any) -> str:
    kit.expect_function(answer, "resize_to_uint8(image, size)")

    def resized(image: np.ndarray) -> np.ndarray:
        given = np.asarray(answer(tf.constant(image), 16))
        if given.shape != (16, 16, 3) or given.dtype != np.uint8:
            raise NotYet(
                f"With size 16 you gave {given.dtype} of shape {given.shape}. "
                "It should be uint8 of shape (16, 16, 3)."
            )
        return given.astype(float)

    picture = kit.marked_image(100, 60, 90)
    error = np.abs(resized(picture) - tf.image.resize(picture, (16, 16)).numpy()).mean()
    if error > 2:
        raise NotYet(
            f"A smooth picture came out wrong by {error:.0f} levels of 255 on average. "
            "Which range do the pixels have after the resize, and which does your next step expect?"
        )
    stripes = np.zeros((80, 80, 3), np.uint8)
    stripes[:, ::2] = 200
    if np.abs(resized(stripes) - 100).mean() > 30:
        raise NotYet(
            "Fine black and grey stripes should blend into one shade, but yours stayed stripes. "
            "The resize is skipping pixels. Keep `antialias=True`."
        )
    edge = np.zeros((80, 80, 3), np.uint8)
    edge[:, 40:] = 255
    sides = resized(edge)
    if sides[:, :7].max() > 30 or sides[:, 9:].min() < 225:
        raise NotYet(
            "Beside a sharp edge, black turned white or white turned black. Your method overshoots "
            "0 to 255, and the cast wraps round. Use `tf.saturate_cast`."
        )
    return "It gives uint8 with the right colours, and blends fine detail."


@exercise(
    "11.3",
    answer="deal",
    title="Deal the photos into shards",
    hints=[
        "Neighbouring numbers have the same class, so neighbours should not stay together.",
        "Shuffle the numbers first. Then cut them into runs, or deal them out like cards.",
        "`np.array_split(np.random.default_rng(0).permutation(count), shards)`",
    ],
)
def judge_deal(answer: Any) -> str:
    kit.expect_function(answer, "deal(count, shards)")
    for count, shards in [(1000, 4), (1003, 7)]:
        given = answer(count, shards)
        try:
            hands = [[int(number) for number in hand] for hand in given]
        except (TypeError, ValueError):
            raise NotYet("Return a list of photo numbers for each shard.") from None
        if len(hands) != shards:
            raise NotYet(f"Asked for {shards} shards, you gave {len(hands)}.")
        dealt = sorted(number for hand in hands for number in hand)
        if dealt != list(range(count)):
            lost = len(set(range(count)) - set(dealt))
            raise NotYet(
                f"Of {count} photos in {shards} shards, you dealt {len(dealt)} and lost {lost}. "
                "Each number from 0 to `count - 1` should come once, even if they divide unevenly."
            )
        sizes = [len(hand) for hand in hands]
        if max(sizes) - min(sizes) > 1:
            raise NotYet(f"The shards hold {sizes} photos. Keep them within one of each other.")
        for hand in hands:
            if len({number * 3 // count for number in hand[:80]}) < 3:
                raise NotYet(
                    "With three classes in sorted order, the first 80 photos of a shard lack a "
                    "whole class. Mix the order inside each shard too."
                )
    return "Every photo is in one shard, the shards are even, and each is mixed from its start."


@exercise(
    "11.4",
    answer="from_shards",
    title="Train from shards",
    hints=[
        "The order is: file names, `interleave`, `shuffle`, `map`, `batch`, `prefetch`.",
        "`cycle_length=len(files)` reads every shard at once. Shuffle the records before you "
        "decode them, while they are small.",
        "`Dataset.from_tensor_slices(files).interleave(tf.data.TFRecordDataset, len(files))"
        ".shuffle(buffer)`, then map a function that parses `image` and `target`, and batch.",
    ],
)
def judge_from_shards(answer: Any) -> str:
    kit.expect_function(answer, "from_shards(files, batch_size, buffer)")
    photos = kit.marked_photos(240)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        dataset = answer(_shard_per_class(photos, Path(folder)), 32, 24)
        epochs = [kit.watch_epoch(dataset) for _ in range(4)]
    for seen in epochs:
        kit.expect_each_once_with_its_label(seen, photos)
    first = epochs[0].images[0]
    if first.dtype != np.uint8:
        raise NotYet(f"The images are {first.dtype}. Leave them as uint8 until the model.")
    if len(first) != 32:
        raise NotYet(f"With `batch_size=32`, the first batch has {len(first)} images.")

    orders = [np.concatenate(seen.numbers) for seen in epochs]
    early = max(len({photos.labels[number] for number in order[:48]}) for order in orders)
    if early < 3:
        raise NotYet(
            f"The first 48 images came from only {early} of the 3 shards. Read all of them side "
            "by side: `interleave` with `cycle_length=len(files)`."
        )
    # Neighbours in a shard swap places half the time under a shuffle, and seldom without one.
    ahead = [np.diff(np.argsort(order)) > 0 for order in orders]
    if np.mean(ahead[-1] != ahead[-2]) < 0.25:
        raise NotYet(
            "Two epochs gave each shard's records in much the same order. Shuffle the records, "
            "not only the file names, and do so after any `cache()`."
        )
    return "Each image comes once with its label, as uint8, from all shards, in a new order."


def _shard_per_class(photos: ImageSet, folder: Path) -> list[str]:
    files = [str(folder / f"ld_train{label:02}.tfrec") for label in sorted(set(photos.labels))]
    for shard, file in enumerate(files):
        with tf.io.TFRecordWriter(file) as writer:
            for path, label in zip(map(Path, photos.paths), photos.labels, strict=True):
                if label == shard:
                    example = tf.train.Example()
                    fields = example.features.feature
                    fields["image"].bytes_list.value.append(path.read_bytes())
                    fields["target"].int64_list.value.append(label)
                    fields["image_name"].bytes_list.value.append(path.name.encode())
                    writer.write(example.SerializeToString())
    return files
