"""The command that starts a worker, here or over ssh, and the code that is sent to it."""

import io
import shlex
import sys
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from effbench_devices.device import Device

_PACKAGE = Path(__file__).parent
WORKER_CODE = _PACKAGE / "worker"

# Any Python must be able to parse this, so that an old one can say that it is too old.
_BOOTSTRAP = """
import sys
sys.path[:] = [folder for folder in sys.path if folder]
if sys.version_info < (3, 8):
    sys.exit("Its Python is %d.%d, and effbench needs 3.8 or newer. On JetPack 4, make a Python 3.8 environment "
             "with NumPy and onnxruntime, and name it with --remote-python." % sys.version_info[:2])
import tempfile
with tempfile.NamedTemporaryFile(prefix="effbench-", suffix=".zip") as code:
    code.write(sys.stdin.buffer.read(int(sys.argv[1])))
    code.flush()
    sys.path.insert(0, code.name)
    from effbench_devices.worker.serve import main
    main()
"""

_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=15", "ServerAliveCountMax=3")


@cache
def worker_zip() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for path in [_PACKAGE / "__init__.py", WORKER_CODE / "probe.onnx", *WORKER_CODE.rglob("*.py")]:
            zipped.writestr(str(path.relative_to(_PACKAGE.parent)), path.read_bytes())
        nvml = find_spec("pynvml")  # One file of plain Python, so a remote GPU is metered with nothing installed.
        if nvml and nvml.origin:
            zipped.writestr("pynvml.py", Path(nvml.origin).read_bytes())
    return archive.getvalue()


def worker_command(device: Device) -> list[str]:
    arguments = ["-c", _BOOTSTRAP, str(len(worker_zip()))]
    if device.ssh is None:
        return [sys.executable, *arguments]
    # A quoted ~ is not expanded, and commands start in the home folder anyway.
    python = "./" + device.python[2:] if device.python.startswith("~/") else device.python
    configuration = ["-F", device.ssh_config] if device.ssh_config else []
    options = [word for option in _SSH_OPTIONS for word in ("-o", option)]
    return ["ssh", "-T", *configuration, *options, "--", device.ssh, shlex.join([python, *arguments])]


def advice(device: Device, errors: str) -> str:
    """What to do about a worker that did not start, judged from what it or ssh printed."""
    if device.ssh is None:
        return ""
    if "Host key verification failed" in errors:
        return f"Connect once by hand with `ssh {device.ssh}`, and check the host key."
    if "Permission denied (" in errors:
        return f"effbench never asks for a password. Set up a key with `ssh-copy-id {device.ssh}`."
    if "not found" in errors or "No such file" in errors:
        return "Name the board's Python with --remote-python."
    return "" if "effbench needs" in errors else f"Check that `ssh {device.ssh}` works."
