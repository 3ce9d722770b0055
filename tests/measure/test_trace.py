import json

import matplotlib.pyplot as plt
import pytest
import tensorflow as tf
from slow_loaders import slow_dataset
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import labutils
from labutils import plots
from labutils.course import kit
from labutils.measure.trace import WORK_MARKER, read_trace
from labutils.models import simulated_accelerator


def test_our_reading_agrees_with_xprof():
    convert = pytest.importorskip("xprof.convert.raw_to_tool_data")
    data = slow_dataset(0.06, 8, overlap=False)
    profile = labutils.timed_fit(simulated_accelerator(0.04), data, profile=True).profile
    answer, _ = convert.xspace_to_tool_data([str(profile.path)], "input_pipeline_analyzer", {})
    theirs = {
        key: value for table in json.loads(answer) for key, value in table.get("p", {}).items()
    }

    steps = profile.steps.mean()
    assert steps["wait_ms"] >= 60 and steps["compute_ms"] >= 40
    assert float(theirs["steptime_ms_average"]) == pytest.approx(steps["total_ms"], rel=0.1)
    assert float(theirs["infeed_time_ms_avg"]) == pytest.approx(steps["wait_ms"], rel=0.1)


def test_stages_hold_the_pipelines_work_and_none_of_the_models():
    photos = kit.marked_photos()

    def load(path, label):
        return tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(path), 3), (8, 8)), label

    files = tf.data.Dataset.from_tensor_slices((photos.paths, photos.labels))
    data = files.map(load, num_parallel_calls=2).shuffle(24).batch(4).prefetch(1)
    stages = labutils.timed_fit(labutils.models.small_cnn(3, 8), data, profile=True).profile.stages
    assert stages.loc["DecodeJpeg", "kind"] == "decode"
    assert stages.loc["DecodeJpeg", "calls"] >= 20
    assert not any("Conv" in stage or "Prefetch" in stage for stage in stages.index)


def test_a_pipeline_alone_names_its_slowest_stage_and_leaves_no_file(tmp_path):
    profile = labutils.profile_pipeline(slow_dataset(0.05, 3), batches=10)
    assert (len(profile.steps), profile.stages["kind"].iloc[0]) == (3, "python")
    assert list(tmp_path.iterdir()) == []


def test_a_compiled_function_is_one_stage():
    compiled = tf.function(lambda x: tf.sin(tf.cos(x)), jit_compile=True)
    data = tf.data.Dataset.from_tensors(tf.ones((64, 64))).repeat(3).map(lambda x: compiled(x))
    stages = labutils.profile_pipeline(data).stages
    assert stages.loc["XLA function", "calls"] == 3
    assert not any("fusion" in stage for stage in stages.index)


def write_trace(path, planes):
    """planes: {plane: {line: [(event name, start ms, duration ms)]}}"""
    space = xplane_pb2.XSpace()
    for plane_name, lines in planes.items():
        plane = space.planes.add(name=plane_name)
        for line_name, events in lines.items():
            line = plane.lines.add(name=line_name, timestamp_ns=5_000_000)
            for name, start, duration in events:
                key = len(plane.event_metadata) + 1
                plane.event_metadata[key].name = name
                line.events.add(
                    metadata_id=key, offset_ps=start * 10**9, duration_ps=duration * 10**9
                )
    path.write_bytes(space.SerializeToString())
    return path


def test_device_time_is_the_time_that_any_kernel_ran(tmp_path):
    host = [
        event
        for start in (0, 100)
        for event in [
            ("train", start, 100),
            ("IteratorGetNextOp::DoCompute", start, 60),
            (WORK_MARKER, start + 60, 40),
        ]
    ]
    gpu = {
        "Stream #13(Compute)": [("conv", 62, 20), ("conv", 165, 10)],
        "Stream #14(MemcpyH2D)": [("copy", 72, 20)],
        "Steps": [("0", 0, 200)],
    }
    planes = {"/host:CPU": {"python": host}, "/device:GPU:0": gpu}
    profile = read_trace(write_trace(tmp_path / "t.xplane.pb", planes), "made up")
    assert profile.steps["device_ms"].tolist() == pytest.approx([30, 10])
    assert profile.wait_share == pytest.approx(0.6)

    plots.profile(profile)

    assert "GPU busy" in [text.get_text() for text in plt.gcf().legends[0].get_texts()]
    plt.close("all")


def test_a_trace_without_steps_is_refused(tmp_path):
    path = write_trace(tmp_path / "empty.xplane.pb", {"/host:CPU": {"python": [("x", 0, 1)]}})
    with pytest.raises(ValueError, match="empty.xplane.pb holds no complete step"):
        read_trace(path, "empty")
