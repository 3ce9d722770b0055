"""Lesson 00: set-up."""

from numbers import Integral
from typing import Any

from labutils.course import kit
from labutils.course.exercise import NotYet, exercise


@exercise(
    "00.1",
    answer="batches_per_epoch",
    title="Batches in an epoch",
    hints=[
        "Ten images in batches of four make two full batches. What happens to the last two images?",
        "They make a short batch of their own, so round the division up.",
        "`math.ceil(image_count / batch_size)`",
    ],
)
def judge_batches_per_epoch(answer: Any) -> str:
    kit.expect_function(answer, "batches_per_epoch(image_count, batch_size)")
    for images, batch_size in [(10, 4), (12, 4), (1658, 32), (21397, 16), (3, 8)]:
        batches = len(range(0, images, batch_size))
        given = answer(images, batch_size)
        case = f"For {images:,} images in batches of {batch_size} you gave {given!r}."
        if not isinstance(given, Integral):
            raise NotYet(f"{case} A count of batches is a whole number, an `int`.")
        if int(given) < batches:
            left = images - int(given) * batch_size
            raise NotYet(f"{case} That leaves {left:,} images out. A short last batch counts too.")
        if int(given) > batches:
            raise NotYet(f"{case} The images run out after {batches:,}, so a batch would be empty.")
    return "Every image is in a batch, and no batch is empty."
