"""A plain-text progress bar that needs no widget and is wiped when the work ends."""

import sys
from typing import Self

from tqdm import tqdm


class ProgressLine:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._bar = tqdm(
            total=total,
            initial=done,
            desc=title,
            file=sys.stdout,
            leave=False,
            delay=1,
            mininterval=0.5,
            ncols=79,
            bar_format="{l_bar}{bar}| {remaining} left",
        )

    def advance(self, amount: int = 1) -> None:
        self._bar.update(amount)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
