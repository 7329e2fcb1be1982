"""What the benchmarks share. Each is a script: run it as `python -m tests.benchmarks.NAME` on a quiet machine."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
BENCH = Path(sys.executable).with_name("bench")


def public_data():
    if not os.environ.get("EFFBENCH_TEST_DATA"):
        sys.exit("Set EFFBENCH_TEST_DATA to the folder that docs/development.md describes.")
    return Path(os.environ["EFFBENCH_TEST_DATA"]).absolute()


@contextlib.contextmanager
def scratch():
    """An empty folder, which is also the cache of every command run meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EFFBENCH_HOME"] = folder
        yield Path(folder)


def library_s(progress):
    """The time of training, scoring and timing, from a command's progress lines."""
    return sum(map(float, re.findall(r"^(?:Training|Scoring|Timing) .*: ([\d.]+) s$", progress, re.MULTILINE)))


def command_s(*arguments):
    started_s = time.perf_counter()
    subprocess.run([BENCH, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started_s


def command_s_and_gb(*arguments, progress=None):
    """Wall time, and the peak resident memory of the command and its workers together."""
    started_s, peak_bytes = time.perf_counter(), 0
    with psutil.Popen([BENCH, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=progress) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak_bytes = max(peak_bytes, sum(p.memory_info().rss for p in (process, *process.children(True))))
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"The command ended with {process.returncode}.")
    return time.perf_counter() - started_s, peak_bytes / 1e9
