"""The learner's progress across the course."""

from labutils.course.checking import Result


def record(result: Result) -> None:
    """Keep a verdict."""
