"""What an exercise is, and how a lesson's exercises are found."""

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from labutils.course import checks

Judge = Callable[[Any], str]


class NotYet(Exception):
    """Raised by a judge: the evidence that an answer is wrong, then a nudge."""


@dataclass(frozen=True)
class Exercise:
    """`judge(answer)` returns what it saw in a right answer, and raises NotYet on a wrong one."""

    id: str
    answer_name: str
    title: str
    hints: tuple[str, ...]
    judge: Judge


def exercise(
    id: str, *, answer: str, title: str, hints: Sequence[str]
) -> Callable[[Judge], Exercise]:
    """Turn a judge in `checks/lessonNN.py` into an exercise."""
    return lambda judge: Exercise(id, answer, title, tuple(hints), judge)


def todo() -> Any:
    """Marks a blank in an exercise. Replace the call with your own code."""
    raise NotImplementedError("There is still a todo() to replace with your own code.")


def lesson_numbers() -> list[str]:
    """Every lesson that has exercises, such as "04"."""
    names = (module.name for module in pkgutil.iter_modules(checks.__path__))
    return sorted(name.removeprefix("lesson") for name in names if name.startswith("lesson"))


def exercises_of(lesson: str) -> list[Exercise]:
    """A lesson's exercises, in order. This may import TensorFlow."""
    if lesson not in lesson_numbers():
        return []
    module = import_module(f"{checks.__name__}.lesson{lesson}")
    found = [value for value in vars(module).values() if isinstance(value, Exercise)]
    return sorted(found, key=lambda item: item.id)
