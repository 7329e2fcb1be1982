import threading

import numpy as np
import pytest

from effbench_devices.worker import machine, signature
from effbench_devices.worker.errors import JobError
from effbench_devices.worker.lock import machine_lock
from tests.devices.fake_sysfs import write


def tree(root, files):
    write(root, files)
    return root


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({}, 8),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ({"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "300000 100000"}, 3),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": -1, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000}, 8),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": 400000, "sys/fs/cgroup/cpu/cpu.cfs_period_us": 100000}, 4),
    ],
)
def test_a_containers_quota_caps_the_usable_processors(tmp_path, monkeypatch, files, usable):
    monkeypatch.setattr(machine, "allowed_cpus", lambda: list(range(8)))
    assert machine.usable_cpu_count(tree(tmp_path, files)) == usable


def test_little_cores_are_told_from_big_ones(tmp_path):
    capacities = {f"sys/devices/system/cpu/cpu{n}/cpu_capacity": c for n, c in enumerate([414, 414, 1024, 1002])}
    assert machine.fast_cpus(tmp_path, [0, 1, 2, 3]) == [0, 1, 2, 3]
    assert machine.fast_cpus(tree(tmp_path, capacities), [0, 1, 2, 3]) == [2, 3]


def test_a_timing_waits_for_computing_which_gives_way_and_then_waits_in_turn():
    events, waiting = [], threading.Event()

    def time_something():
        with machine_lock(True, waiting.set):
            events.append("timed")

    with machine_lock(False) as give_way:
        with machine_lock(False, lambda: events.append("computing blocked computing")):
            pass
        timer = threading.Thread(target=time_something)
        timer.start()
        assert waiting.wait(30)
        events.append("step")
        give_way()
        events.append("next step")
    timer.join()

    assert events == ["step", "timed", "next step"]


PIXELS = np.arange(2 * 4 * 4 * 3, dtype=np.uint8).reshape(2, 4, 4, 3)


@pytest.mark.parametrize(
    ("dimensions", "expected"),
    [
        (["N", 3, 4, 4], PIXELS.transpose(0, 3, 1, 2)),
        ([None, 4, 4, 3], PIXELS),
        ([-1, 1, "H", "W"], PIXELS[..., :1].transpose(0, 3, 1, 2)),
        (["N", 4, 4], PIXELS[..., 0]),
        ([3, 4, 4], PIXELS[0].transpose(2, 0, 1)),
        ([4, 4, 3], PIXELS[0]),
        (["N", 16], PIXELS[..., 0].reshape(2, 16)),
    ],
)
def test_pixels_take_the_layout_of_the_input(dimensions, expected):
    found = signature.infer(dimensions, "uint8")
    count, *_, channels = found.shape(found.batch or 2, (4, 4))

    np.testing.assert_array_equal(found.prepare(PIXELS[:count, ..., :channels], None), expected)
    assert found.input_shape(count, (4, 4)) == expected.shape


@pytest.mark.parametrize(
    ("dtype", "preprocessing", "expected"),
    [
        ("float32", None, [0, 1]),
        ("float16", {"scale": 255, "mean": [0.5], "std": [0.25]}, [-2, 2]),
        ("uint8", None, [0, 255]),
        ("int8", None, [-128, 127]),
        ("int8", {"scale": 1, "mean": [100], "std": [1]}, [-100, 127]),
    ],
)
def test_values_suit_the_inputs_type(dtype, preprocessing, expected):
    values = signature.infer([1, 1, 1, 2], dtype).prepare(np.array([[[[0], [255]]]], np.uint8), preprocessing)
    assert (values.dtype, values.ravel().tolist()) == (dtype, expected)


@pytest.mark.parametrize("dimensions", [[1, 128, 80, 7], [1, 10], [5]])
def test_an_input_that_is_no_image_is_refused(dimensions):
    with pytest.raises(JobError, match="not that of grey or RGB images"):
        signature.infer(dimensions, "float32")
