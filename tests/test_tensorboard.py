"""TensorBoard's Profile tab lists a profiled run and serves its step times."""

import json
import sys

import pytest
import requests
from servers import serving

import labutils

pytestmark = pytest.mark.slow


def test_the_profile_tab_lists_the_run_and_serves_step_times(tmp_path, monkeypatch):
    pytest.importorskip("xprof")
    import tensorflow as tf

    monkeypatch.chdir(tmp_path)
    data = tf.data.Dataset.from_tensors((tf.zeros((2, 8, 8, 3)), tf.zeros(2, tf.int32))).repeat(8)
    model = labutils.models.simulated_accelerator(step_seconds=0.05)
    labutils.timed_fit(model, data, epochs=2, profile=True, name="paced")

    command = [sys.executable, "-m", "tensorboard.main", "--logdir", "lesson_files/tensorboard"]
    command += ["--host", "127.0.0.1", "--port", "0", "--load_fast", "false"]
    with serving(command, tmp_path / "log.txt", r"http://127\.0\.0\.1:\d+/") as (_, address):

        def get(route, **query):
            reply = requests.get(f"{address}data/plugin/profile/{route}", query, timeout=180)
            reply.raise_for_status()
            return json.loads(reply.content)

        [run] = get("runs")
        assert "paced" in run
        tables = get("data", run=run, tag="input_pipeline_analyzer", host="ALL_HOSTS")

    [summary] = [table["p"] for table in tables if "steptime_ms_average" in table.get("p", {})]
    assert float(summary["steptime_ms_average"]) >= 45  # each step sleeps for 50 ms
