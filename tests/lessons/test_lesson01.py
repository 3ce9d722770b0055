import time
from itertools import islice

import pytest
import tensorflow as tf
from answers import assert_correct, assert_not_yet


def stopwatch(loader, count, clock):
    times = [clock() for _ in islice(loader, count + 1)]
    return (times[-1] - times[0]) / (len(times) - 1)


def counts_start_up(loader, count, clock):
    start = clock()
    times = [clock() for _ in islice(loader, count)]
    return (times[-1] - start) / len(times)


def counts_shutdown(loader, count, clock):
    batches = iter(loader)
    next(batches)
    start = clock()
    timed = len(list(islice(batches, count)))
    return (clock() - start) / timed


def divides_by_count(loader, count, clock):
    times = [clock() for _ in islice(loader, count + 1)]
    return (times[-1] - times[0]) / count


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("01.1", lambda alone, together: 1 - min(alone / together, 1)),
        ("01.2", lambda data, steps: tf.data.Dataset.from_tensors(next(iter(data))).repeat(steps)),
        ("01.3", stopwatch),
    ],
)
def test_another_right_answer_passes(exercise, answer):
    assert_correct(exercise, answer)


@pytest.mark.parametrize(
    ("exercise", "answer", "saying"),
    [
        ("01.1", lambda alone, together: alone / together, "share spent training"),
        ("01.1", lambda alone, together: 1 - alone / together, "never below 0"),
        ("01.1", lambda alone, together: 100 - 100 * alone / together, "not a percentage"),
        ("01.2", lambda data, steps: data.take(1).repeat(steps), "decoded 40 photos"),
        ("01.2", lambda data, steps: data.take(1).repeat(steps).cache(), "still at work"),
        ("01.2", lambda data, steps: data.take(1).cache().repeat(), "more than 10"),
        ("01.3", counts_start_up, "slow first batch"),
        ("01.3", counts_shutdown, "shutdown"),
        ("01.3", divides_by_count, "really timed"),
        ("01.3", lambda loader, count, clock: len(list(loader)), "endless"),
        ("01.3", lambda loader, count, _: stopwatch(loader, count, time.perf_counter), "clock()"),
    ],
)
def test_a_wrong_answer_is_told_why(exercise, answer, saying):
    assert_not_yet(exercise, answer, saying)
