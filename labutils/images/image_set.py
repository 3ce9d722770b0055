"""A list of image files with their labels."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np


@dataclass(frozen=True, repr=False)
class ImageSet:
    """`paths[i]` shows the class `class_names[labels[i]]`."""

    root: Path
    paths: list[str]
    labels: list[int]
    class_names: list[str]
    skipped: list[tuple[str, str]] = field(default_factory=list)
    description: str = "your images"  # goes on figures, so that a stand-in is always labelled

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"{self.description}: {len(self):,} images in {len(self.class_names)} classes"

    def split(self, fraction: float = 0.2, seed: int = 0) -> tuple["ImageSet", "ImageSet"]:
        """Disjoint (training, validation) sets; validation gets `fraction` of each class."""
        if not 0 < fraction < 1:
            raise ValueError(f"fraction must lie between 0 and 1, not {fraction!r}.")
        rng = np.random.default_rng(seed)
        labels = np.asarray(self.labels)
        held_out = np.zeros(len(self), dtype=bool)
        for label in np.unique(labels):
            members = rng.permutation(np.flatnonzero(labels == label))
            count = min(max(round(fraction * len(members)), 1), len(members) - 1)
            held_out[members[:count]] = True
        return self._select(np.flatnonzero(~held_out)), self._select(np.flatnonzero(held_out))

    def _select(self, indices: np.ndarray) -> "ImageSet":
        return replace(
            self, paths=[self.paths[i] for i in indices], labels=[self.labels[i] for i in indices]
        )
