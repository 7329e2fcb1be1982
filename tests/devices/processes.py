"""Finds the worker processes that a test has caused."""

import contextlib
import os
import time

import psutil


def workers():
    """Those with this test's own temporary folder, which leaves out anyone else's."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            command = process.cmdline()
            is_worker = command[1:2] == ["-c"] and "effbench_devices.worker.serve" in command[2]
            if is_worker and process.environ().get("TMPDIR") == os.environ["TMPDIR"]:
                found.append(process)
    return found


def busy_job():
    """Waits for a forked job that has been computing for a while."""

    def find():
        with contextlib.suppress(psutil.Error):
            running = workers()
            return next((p for p in running if p.parent() in running and p.cpu_times().user > 0.3), None)

    return eventually(find)


def eventually(check, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.05)
    return result
