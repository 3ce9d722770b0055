"""Assertions on the verdict that an answer gets."""

from labutils.course.checking import find_exercise, judge


def assert_correct(exercise_id, answer):
    result = judge(find_exercise(exercise_id), answer)
    assert result.status == "correct", result.message


def assert_not_yet(exercise_id, answer, saying):
    result = judge(find_exercise(exercise_id), answer)
    assert result.status == "not yet", result
    assert saying in result.message, result.message
