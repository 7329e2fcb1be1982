"""A bursty busy process, as another job on a shared runner is."""

import contextlib
import subprocess
import sys

# Sweeps through 64 MB in bursts of random length, so that it takes a core and the caches in turns.
_PROGRAM = """
import random, time
block = bytearray(64 << 20)
while True:
    end_s = time.perf_counter() + random.uniform(0.02, 0.3)
    while time.perf_counter() < end_s:
        bytes(block)
    time.sleep(random.uniform(0, 0.1))
"""


@contextlib.contextmanager
def neighbour(busy=True):
    with subprocess.Popen([sys.executable, "-c", _PROGRAM if busy else ""]) as process:
        try:
            yield
        finally:
            process.kill()
