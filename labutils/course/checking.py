"""`check` and `hint`: judge an answer without ever raising or hanging."""

import ctypes
import dis
import html
import inspect
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Any

from labutils.course.exercise import Exercise, NotYet, exercises_of
from labutils.showing import Shown, text_to_html

CORRECT, NOT_YET, NOT_ATTEMPTED = "correct", "not yet", "not attempted"
TIME_LIMIT_SECONDS = 60.0  # only ends an answer that is stuck; no check judges speed

_COLOURS = {CORRECT: "#009E73", NOT_YET: "#E69F00", NOT_ATTEMPTED: "#999999"}
_hints_given: Counter[str] = Counter()


@dataclass(repr=False)
class Result(Shown):
    """The verdict on one answer; `status` is "correct", "not yet" or "not attempted"."""

    exercise: str
    status: str
    message: str

    def __repr__(self) -> str:
        return f"Exercise {self.exercise}: {self.status}. {self.message}"

    def __bool__(self) -> bool:
        return self.status == CORRECT

    def to_html(self) -> str:
        body = text_to_html(self.message)
        return (
            f'<div style="border-left:5px solid {_COLOURS[self.status]};padding:6px 12px">'
            f"<b>Exercise {html.escape(self.exercise)}: {self.status}.</b> {body}</div>"
        )


def check(exercise_id: str, answer: Any = None) -> Result:
    """Judge `answer` by what it does, show the verdict, and record it in the learner's progress."""
    from labutils.course.progress import record

    exercise = find_exercise(exercise_id)
    if exercise is None:
        result = Result(str(exercise_id), NOT_ATTEMPTED, _no_such_exercise(exercise_id))
    else:
        result = judge(exercise, answer)
        record(result)
    result.show()
    return result


def hint(exercise_id: str) -> None:
    """Print one more hint each time it is called."""
    exercise = find_exercise(exercise_id)
    if exercise is None:
        print(_no_such_exercise(exercise_id))
        return
    _hints_given[exercise.id] += 1
    for number, text in enumerate(exercise.hints[: _hints_given[exercise.id]], start=1):
        print(f"Hint {number} of {len(exercise.hints)}: {text}")
    if _hints_given[exercise.id] < len(exercise.hints):
        print("Run this again for another hint.")


def find_exercise(exercise_id: str) -> Exercise | None:
    """The exercise with an id such as "04.2"."""
    lesson, _, number = str(exercise_id).partition(".")
    wanted = f"{lesson.zfill(2)}.{number}"
    return next((item for item in exercises_of(lesson.zfill(2)) if item.id == wanted), None)


def judge(exercise: Exercise, answer: Any) -> Result:
    """The verdict alone: nothing is shown or recorded."""
    verdicts: list[tuple[str, str]] = []
    worker = threading.Thread(
        target=lambda: verdicts.append(_verdict(exercise, answer)), daemon=True
    )
    worker.start()
    try:
        worker.join(TIME_LIMIT_SECONDS)
    finally:
        if stuck := worker.is_alive():  # stop a Python loop from using a core for ever
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(worker.ident or 0), ctypes.py_object(SystemExit)
            )
    if stuck:
        return Result(
            exercise.id,
            NOT_YET,
            "Your answer never finished. Look for an endless loop, or a `repeat()` before a step "
            "that needs the whole dataset. Restart the kernel if it stays busy.",
        )
    return Result(exercise.id, *verdicts[0])


def _verdict(exercise: Exercise, answer: Any) -> tuple[str, str]:
    invitation = f'Fill in `{exercise.answer_name}`, or ask for `labutils.hint("{exercise.id}")`.'
    try:
        if _is_blank(answer):
            return NOT_ATTEMPTED, invitation
        return CORRECT, exercise.judge(answer)
    except NotYet as problem:
        return NOT_YET, str(problem)
    except BaseException as error:  # a learner's sys.exit() is only a wrong answer
        if "still a todo()" in str(error):  # TensorFlow may wrap it in an error of its own
            return NOT_ATTEMPTED, invitation
        return NOT_YET, f"Trying your answer raised {type(error).__name__}: {_gist(error)}"


def _is_blank(answer: Any) -> bool:
    if isinstance(answer, dict) and answer:
        return all(value is None or value is ... for value in answer.values())
    if inspect.isfunction(answer):  # a body of nothing but `pass`, `...` or `return ...`
        steps = [step for step in dis.get_instructions(answer) if step.opname != "RESUME"]
        return all(
            step.opname in ("NOP", "RETURN_VALUE")
            or (step.opname.endswith("_CONST") and step.argval in (None, ...))
            for step in steps
        )
    return answer is None or answer is ...


def _gist(error: BaseException) -> str:
    """The cause, without the stack frames and node names that TensorFlow puts around it."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    causes = [line for line in lines if line.split(":")[0].endswith("Error")]
    text = causes[-1].partition(":")[2] if causes else " ".join(lines)
    return text.rpartition("}} Error in")[2].strip()[:400]


def _no_such_exercise(exercise_id: str) -> str:
    return f'There is no exercise {exercise_id!r}. An id looks like "04.2".'
