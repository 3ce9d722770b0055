import pytest
from answers import assert_correct, assert_not_yet


def test_another_right_answer_passes():
    assert_correct("00.1", lambda count, size: -(-count // size))


@pytest.mark.parametrize(
    ("answer", "saying"),
    [
        (lambda count, size: count / size, "whole number"),
        (lambda count, size: count // size, "leaves 2 images out"),
        (lambda count, size: count // size + 1, "would be empty"),
        (52, "Pass the function itself"),
    ],
)
def test_a_wrong_answer_is_told_why(answer, saying):
    assert_not_yet("00.1", answer, saying)
