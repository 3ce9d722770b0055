"""How busy an NVIDIA GPU is, and how much memory TensorFlow used on it."""

import os
import shutil
import subprocess
import threading
import time
from collections.abc import Sequence
from statistics import mean

import tensorflow as tf


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


class GpuMonitor:
    """Watches TensorFlow's first GPU for the length of a `with` block. Idle without a GPU."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []  # (time.perf_counter(), share busy)
        self.peak_memory_mb: float | None = None
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> "GpuMonitor":
        if not has_gpu():
            return self
        tf.config.experimental.reset_memory_stats("GPU:0")
        if program := shutil.which("nvidia-smi"):
            device = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0].strip() or "0"
            query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
            self._process = subprocess.Popen(
                [program, *query, f"--id={device}", "--loop-ms=200"],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._reader.join(timeout=5)
        if has_gpu():
            self.peak_memory_mb = tf.config.experimental.get_memory_info("GPU:0")["peak"] / 1e6

    def utilisation(self, periods: Sequence[tuple[float, float]]) -> float | None:
        """The mean of the readings taken within (start, end) periods, from 0 to 1."""
        inside = [
            busy for at, busy in self.readings if any(start <= at <= end for start, end in periods)
        ]
        return mean(inside) if inside else None

    def _read(self) -> None:
        assert self._process and self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.strip().isdigit():  # some cards answer "[N/A]"
                    self.readings.append((time.perf_counter(), int(line) / 100))
