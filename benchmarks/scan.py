"""Does opening a folder take time in proportion to its files? Run: python benchmarks/scan.py"""

import argparse
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from labutils import open_images

CLASSES = 20
WORST_GROWTH = 2.0  # of the time per file, from the smallest set to the largest


def make_files(folder: Path, count: int) -> None:
    """Small JPEGs in class folders, and a table of them. The table is written last."""
    table = folder / "labels.csv"
    if table.exists():
        return
    photo = io.BytesIO()
    Image.radial_gradient("L").convert("RGB").resize((96, 96)).save(photo, "JPEG")
    for label in range(CLASSES):
        (folder / f"class {label}").mkdir(parents=True, exist_ok=True)
    rows = ["image_id,label"]
    for number in range(count):
        (folder / f"class {number % CLASSES}" / f"{number:07}.jpg").write_bytes(photo.getvalue())
        rows.append(f"{number:07},{number % CLASSES}")
    table.write_text("\n".join(rows))


def touch_each(folder: Path) -> list[bytes]:
    """The floor: list the files and read the start of each."""
    starts = []
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.endswith(".jpg"):
                with open(os.path.join(parent, name), "rb") as file:
                    starts.append(file.read(32))
    return starts


WAYS: dict[str, Callable] = {
    "list and open each file": touch_each,
    "folder per class": open_images,
    "label table": lambda folder: open_images(folder, labels="labels.csv"),
}


def best_seconds(way: str, folder: Path, count: int, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        found = len(WAYS[way](folder))
        times.append(time.perf_counter() - start)
        if found != count:
            sys.exit(f"{way}: found {found:,} of {count:,} files in {folder}.")
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--repeats", type=int, default=3, help="the fastest is reported")
    parser.add_argument("--folder", type=Path, help="keep the files here, for the next run")
    parser.add_argument("--make-only", action="store_true", help="write the files and stop")
    args = parser.parse_args()
    counts = sorted(args.counts)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(args.folder or scratch, f"scan-{count}") for count in counts}
        for count, folder in folders.items():
            make_files(folder, count)
        if args.make_only:
            return
        print("| Way |", *(f"{count:,} files |" for count in counts), "Growth in time per file |")
        print("|---" * (len(counts) + 2) + "|")
        growth = {}
        for way in WAYS:
            times = [best_seconds(way, folders[count], count, args.repeats) for count in counts]
            growth[way] = (times[-1] / counts[-1]) / (times[0] / counts[0])
            print(f"| {way} |", *(f"{t:.2f} s |" for t in times), f"{growth[way]:.2f}x |")
    if max(growth["folder per class"], growth["label table"]) > WORST_GROWTH:
        sys.exit(f"The time per file grew more than {WORST_GROWTH} times: scanning is not linear.")


if __name__ == "__main__":
    main()
