import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from labutils import fast_dataset
from labutils.recipe.augmenting import warp


@pytest.fixture
def textured(numbered):
    for n, path in enumerate(numbered.paths):
        noise = np.random.default_rng(n).integers(0, 256, (8, 8, 3), np.uint8)
        Image.fromarray(noise).resize((40, 30)).save(path, "JPEG")
    return numbered


@pytest.fixture
def global_seed():
    keras.utils.set_random_seed(1)
    yield
    tf.random.set_seed(None)


@pytest.mark.parametrize("kind", ["memory", "disk", "none", "tensorflow"])
def test_each_epoch_has_every_image_once_in_a_new_order(numbered, epoch, tmp_path, kind):
    cache = {"memory": "memory", "disk": tmp_path / "cache"}.get(kind)
    data = fast_dataset(numbered, 8, 4, cache=cache, seed=0, pure_tensorflow=kind == "tensorflow")
    assert len(data) == 3
    assert data.element_spec == (
        tf.TensorSpec((None, 8, 8, 3), tf.uint8),
        tf.TensorSpec((None,), tf.int32),
    )
    next(iter(data))  # an epoch cut short
    batches = set()
    for _ in range(3):
        pixels, labels = epoch(data)
        assert sorted(labels) == numbered.labels
        assert np.abs(pixels - 20 * labels[:, None, None, None]).max() <= 1
        batches.add(frozenset(labels[:4]))
    assert len(batches) == 3


def test_validation_keeps_its_order_and_is_never_augmented(textured, epoch):
    pixels, labels = epoch(fast_dataset(textured, 8, 4, training=False, augment=True))
    assert list(labels) == textured.labels
    assert np.array_equal(pixels, epoch(fast_dataset(textured, 8, 4, training=False))[0])


@pytest.mark.parametrize(("cache", "expected"), [("auto", 11), ("memory", 11), (None, 22)])
def test_a_cache_decodes_each_image_once(numbered, epoch, decodes, cache, expected):
    data = fast_dataset(numbered, 8, 4, cache=cache)
    epoch(data), epoch(data)
    assert len(decodes) == expected


@pytest.mark.parametrize("keep", [lambda x: x, np.asarray, memoryview, lambda x: x[:1]])
def test_a_batch_that_is_kept_is_never_overwritten(numbered, keep):
    data = fast_dataset(numbered, 8, 2).repeat(4)
    kept = [
        (keep(pixels), int(labels[0])) for step, (pixels, labels) in enumerate(data) if step % 2
    ]
    assert all(np.abs(np.asarray(pixels)[0] - 20.0 * label).max() <= 1 for pixels, label in kept)


def test_a_seed_repeats_a_run_whose_epochs_differ(textured, epoch):
    def run(seed):
        data = fast_dataset(textured, 8, 11, augment=True, seed=seed)
        return [pixels[np.argsort(labels)] for pixels, labels in (epoch(data), epoch(data))]

    first, again, other = run(0), run(0), run(1)
    assert np.array_equal(first, again)
    assert (first[0] != first[1]).any(axis=(1, 2, 3)).all()
    assert (first[0] != other[0]).any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("seed", [None, 0])
def test_fit_sees_new_augmentations_after_a_global_seed(textured, global_seed, seed):
    one = replace(textured, paths=textured.paths[:1], labels=[0])
    data = fast_dataset(one, 8, augment=True, seed=seed)
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.SGD(0.0), "mse")
    assert len(set(model.fit(data, epochs=3, verbose=0, shuffle=False).history["loss"])) == 3
    assert len({pixels.numpy().tobytes() for pixels, _ in data.repeat(3)}) == 3


def test_the_warp_matches_tensorflows_own_and_applies_contrast():
    images = np.random.default_rng(0).integers(0, 256, (2, 33, 33, 3), np.uint8)
    moves = np.array([[0.9, -0.2, 1.5, 0.2, 0.9, -1], [-1, 0, 0, 0, 1, 0]], np.float32)
    ours = warp(images, moves, tf.constant([1.0, 0.5]), tf.fill((2, 3), 100.0)).numpy()
    a, b, c, d, e, f = moves[0]
    theirs = tf.raw_ops.ImageProjectiveTransformV3(
        images=images[:1].astype(np.float32),
        transforms=[[a, b, c + 16 * (1 - a - b), d, e, f + 16 * (1 - d - e), 0, 0]],
        output_shape=[33, 33],
        fill_value=0,
        interpolation="BILINEAR",
    ).numpy()
    assert np.abs(ours[0] - theirs[0])[5:-5, 5:-5].max() < 2.5
    assert np.abs(ours[1] - (images[1, :, ::-1] * 0.5 + 50)).max() < 1.5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"size": 0}, "size must be"),
        ({"size": (8, 8)}, "size must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"cache": True}, "cache must be"),
        ({"cache": ""}, "cache must be"),
        ({"cache": "memory", "pure_tensorflow": True}, "keeps no cache"),
    ],
)
def test_bad_arguments_are_named(numbered, arguments, words):
    with pytest.raises(ValueError, match=words):
        fast_dataset(numbered, **arguments)


def test_a_path_or_an_empty_set_is_refused(numbered):
    with pytest.raises(TypeError, match="open_images"):
        fast_dataset("photos")
    with pytest.raises(ValueError, match="no images"):
        fast_dataset(replace(numbered, paths=[], labels=[]))


@pytest.mark.slow
def test_a_program_can_end_in_the_middle_of_an_epoch(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    script = (
        "import sys, labutils; from labutils.images.image_set import ImageSet\n"
        "images = ImageSet('.', [sys.argv[1]] * 500, [0] * 500, ['a'])\n"
        "batches = iter(labutils.fast_dataset(images, cache=None)); next(batches)"
    )
    command = [sys.executable, "-c", script, tmp_path / "a.jpg"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert ended.returncode == 0, ended.stderr
    assert "Traceback" not in ended.stderr


WORKER = """
import sys, tensorflow as tf
service = tf.data.experimental.service
worker = service.WorkerServer(service.WorkerConfig(dispatcher_address=sys.argv[1]))
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_pure_tensorflow_runs_on_a_worker_in_another_process(numbered, epoch):
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    command = [sys.executable, "-c", WORKER, dispatcher.target.split("://")[1]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline()
            data = fast_dataset(numbered, 8, 4, augment=True, seed=0, pure_tensorflow=True)
            served = data.apply(
                service.distribute(service.ShardingPolicy.DYNAMIC, dispatcher.target)
            )
            pixels, labels = epoch(served)
        finally:
            worker.kill()
            dispatcher.stop()
    assert sorted(labels) == numbered.labels
    assert np.abs(pixels - 20 * labels[:, None, None, None]).max() <= 1
