"""What diagnose promises besides its findings."""

import threading
import time

import numpy as np
import pytest
import tensorflow as tf
from doctor.corpus_parts import (
    BATCH,
    COUNT,
    Batches,
    Dataset,
    cnn,
    diagnose_quietly,
    image_data_generator,
    in_python,
    load,
    sleeping,
)
from keras import layers

import labutils
from labutils.doctor.diagnosis import RULES


def labels_of(dataset):
    return [int(label) for _, labels in dataset for label in labels]


def test_the_model_and_its_optimiser_stay_as_they_were(data):
    model = cnn(layers.RandomFlip(), layers.Rescaling(1 / 255), layers.BatchNormalization())
    model.optimizer.build(model.trainable_variables)
    variables = [*model.variables, *model.optimizer.variables]
    before = [variable.numpy().copy() for variable in variables]
    report = diagnose_quietly(dict(train=data.good(), model=model))
    assert 0 <= report.wait_share <= 1 and report.step_seconds > 0
    assert all(np.array_equal(v.numpy(), old) for v, old in zip(variables, before, strict=True))
    assert not any("call" in vars(layer) for layer in model.layers)


def test_an_unbuilt_uncompiled_model_is_checked_and_stays_unbuilt(data):
    model = tf.keras.Sequential([layers.Rescaling(1 / 255), layers.Conv2D(2, 3)])
    report = diagnose_quietly(dict(train=data.good(), model=model))
    assert not model.built and not report.findings
    assert "not compiled" in report.not_checked["speed"] and "pixel-range" not in report.not_checked


def test_file_caches_are_neither_started_nor_damaged(data, tmp_path):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    unfilled, finished, busy = (data.rows().cache(str(tmp_path / name)) for name in "abc")
    list(finished)
    (tmp_path / "c_0.lockfile").write_text("another process is writing")
    before = contents()
    for dataset in (unfilled, finished, busy):
        report = diagnose_quietly(dataset.shuffle(COUNT).batch(BATCH))
        assert not report.problem and not report.findings
    assert contents() == before


def test_a_seeded_shuffle_is_not_moved_on(data):
    examined, untouched = (data.rows().shuffle(COUNT, seed=1).batch(BATCH) for _ in range(2))
    diagnose_quietly(examined)
    assert labels_of(examined) == labels_of(untouched)


def test_python_loaders_and_global_seeds_are_put_back(data):
    loader = Batches(data.x, data.y)
    iterator = image_data_generator().flow(data.val_x, data.val_y, BATCH, seed=1)
    order, state = loader.order.copy(), loader.rng.bit_generator.state
    np.random.seed(5)
    diagnose_quietly(dict(train=loader, validation=iterator))
    assert np.random.random() == np.random.RandomState(5).random()
    assert np.array_equal(loader.order, order) and loader.rng.bit_generator.state == state
    assert iterator.total_batches_seen == 0


@pytest.mark.parametrize(
    "emptied",
    [
        lambda rows: rows.skip(COUNT).batch(BATCH),
        lambda rows: rows.filter(lambda x, y: y > 99).batch(BATCH),
        lambda rows: rows.batch(COUNT + 1, drop_remainder=True),
    ],
)
def test_an_empty_pipeline_is_explained(data, emptied):
    report = diagnose_quietly(emptied(data.rows()))
    assert "it is empty" in str(report) and not report.findings
    assert set(RULES) <= set(report.not_checked)


def test_a_damaged_file_is_named(data, tmp_path):
    (tmp_path / "broken.png").write_text("not an image")
    paths = [*data.paths[1:], str(tmp_path / "broken.png")]
    report = diagnose_quietly(Dataset.from_tensor_slices((paths, data.y)).map(load).batch(BATCH))
    assert "broken.png" in report.problem and "{{" not in report.problem


def test_an_error_in_validation_does_not_cost_the_other_checks(data):
    def fail(image):
        raise KeyError("no such scan")

    validation = data.held_out().map(in_python(fail))
    report = diagnose_quietly(dict(train=data.rows(True).batch(BATCH), validation=validation))
    assert [finding.code for finding in report.findings] == ["frozen-order"]
    assert "no such scan" in report.not_checked["split-leak"]


def test_a_pipeline_that_blocks_is_given_up(data):
    release = threading.Event()
    blocked = data.good().map(in_python(lambda images: release.wait() and images))
    try:
        report = diagnose_quietly(dict(train=blocked, budget_seconds=1))
    finally:
        release.set()
    assert "blocks or is very slow" in report.problem


@pytest.mark.slow
def test_a_pipeline_too_slow_to_sample_is_still_judged(data):
    dataset = data.rows().map(sleeping(0.1)).batch(32)
    report = diagnose_quietly(dict(train=dataset, step_seconds=0.01, budget_seconds=40))
    assert "python-in-pipeline" in [finding.code for finding in report.findings]
    assert "frozen-order" in report.not_checked and "the first 32 images" in report.sampled


@pytest.mark.slow
def test_the_verdict_follows_the_step_time(data):
    dataset = data.good().map(sleeping(0.05)).prefetch(1)
    fast, slow = (diagnose_quietly(dict(train=dataset, step_seconds=s)) for s in (0.001, 5))
    assert fast.verdict.startswith("Input-bound") and fast.wait_share > 0.7
    assert slow.verdict.startswith("Model-bound") and not slow.findings
    assert fast.slowest_stage == "map(step)"


@pytest.mark.slow
def test_workers_of_a_py_dataset_count_and_are_ended(data):
    loader = Batches(data.x, data.y, change=lambda x: time.sleep(0.2) or x, workers=4)
    assert diagnose_quietly(loader).batch_seconds < 0.19


@pytest.mark.slow
def test_a_simulated_accelerator_gives_its_step(data):
    model = labutils.models.simulated_accelerator(0.05)
    report = diagnose_quietly(dict(train=data.good(), model=model))
    assert (report.step_seconds or 0) >= 0.05, report.not_checked["speed"]


def test_progress_is_shown_and_gaps_are_admitted(data, capsys):
    report = labutils.diagnose(data.good())
    assert "Diagnosing" in capsys.readouterr().out
    assert report.wait_share is None and "64 images" in report.sampled
    assert {"speed", "split-leak", "pixel-range", "frozen-augmentation"} <= set(report.not_checked)


@pytest.mark.parametrize(
    ("arguments", "error", "saying"),
    [
        (dict(train=[1, 2]), TypeError, "train must be"),
        (dict(validation=(np.ones(2), np.ones(2))), TypeError, "validation must be"),
        (dict(model="resnet"), TypeError, "Keras model"),
        (dict(step_seconds=-1), ValueError, "step_seconds"),
    ],
)
def test_bad_arguments_are_named(data, arguments, error, saying):
    with pytest.raises(error, match=saying):
        labutils.diagnose(**{"train": data.good(), **arguments})
