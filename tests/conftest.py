import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Many tests compare two trainings bit for bit, which no GPU promises.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("EFFBENCH_TEST_GPU", "")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests themselves run side by side.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps the tests away from the user's devices and cache, and from the lock that real runs share."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EFFBENCH_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        patch.setattr(tempfile, "tempdir", None)
        # An empty tree, so that a real meter on this machine changes no result.
        patch.setenv("EFFBENCH_SYSROOT", str(tmp_path_factory.mktemp("sysroot")))
        yield


@pytest.fixture(scope="session")
def public_data():
    """CIFAR-10, published checkpoints and other people's ONNX files; docs/development.md lists them."""
    if not os.environ.get("EFFBENCH_TEST_DATA"):
        pytest.skip("EFFBENCH_TEST_DATA is not set")
    return Path(os.environ["EFFBENCH_TEST_DATA"]).absolute()


@pytest.fixture
def board(tmp_path_factory):
    from tests.devices import sshd

    if sshd.SSHD is None:
        pytest.skip("needs an OpenSSH server")
    with sshd.serve(tmp_path_factory.mktemp("board")) as running:
        yield running
