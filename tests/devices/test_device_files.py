import pytest

from effbench_devices import device
from effbench_devices.errors import DeviceError

TEXT = """like = "jetson"
meter = "hwmon:ina238"

[[runtimes]]
provider = "OpenVINOExecutionProvider"
precisions = ["float16"]
options = { device_type = "NPU" }
"""


@pytest.fixture(autouse=True)
def own_list(tmp_path, monkeypatch):
    monkeypatch.setenv("EFFBENCH_HOME", str(tmp_path))


@pytest.mark.parametrize("content", [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_device_file_builds_on_a_built_in_device(tmp_path, content):
    (tmp_path / "npu.TOML").write_bytes(content)
    found = device.find(str(tmp_path / "npu.TOML"))

    assert (found.name, found.requires, found.meter) == ("npu", "jetson", "hwmon:ina238")
    (runtime,) = found.runtimes
    assert (runtime.precisions, runtime.options) == (("float16",), {"device_type": "NPU"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("meter", "metre", "unknown key 'metre'. Did you mean 'meter'"),
        ("provider", "Provider", "Did you mean 'provider'"),
        ("float16", "fp16", "'fp16'.*precisions.*float16"),
        (TEXT, "\n", "is empty"),
        ("jetson", "orin", "like must be one of: cpu, cuda"),
        ("hwmon:ina238", "watts", "not a meter"),
        ('"NPU"', "NPU", "not valid TOML.*line 7"),
    ],
)
def test_a_mistake_in_a_device_file_is_named(tmp_path, old, new, message):
    (tmp_path / "npu.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(DeviceError, match=message):
        device.find(str(tmp_path / "npu.toml"))


def test_an_added_board_is_found_by_name_and_never_overwritten():
    device.add("orin", "jetson", ssh="me@orin.local", python='~/"env"/bin/python')
    with pytest.raises(DeviceError, match="exists already"):
        device.add("orin", None, ssh="other@board")

    found = device.find("orin")
    assert (found.ssh, found.python, found.requires) == ("me@orin.local", '~/"env"/bin/python', "jetson")
    assert device.names()[-1] == "orin"


@pytest.mark.parametrize("name", ["cpu", "../outside", "", "a b", "x.toml"])
def test_a_name_that_could_be_taken_for_something_else_is_refused(name):
    with pytest.raises(DeviceError, match="cannot name a device"):
        device.add(name, None, ssh="me@board")


@pytest.mark.parametrize("address", ["-oProxyCommand=x", "me@-oProxyCommand=x", "me@board extra", "board\n", ""])
def test_an_address_that_ssh_could_read_as_an_option_is_refused(address):
    with pytest.raises(DeviceError, match="not an ssh destination"):
        device.add("board", None, ssh=address)
    assert "board" not in device.names()


def test_a_gpu_is_chosen_by_its_index():
    assert (device.find("cuda:2").name, device.find("cuda:2").gpu_index) == ("cuda:2", 2)
