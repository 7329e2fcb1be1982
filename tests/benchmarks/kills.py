"""Kills a run with SIGKILL at 30 random moments, and resumes it each time.

A run that completes is compared with an uninterrupted one, and the next starts in an empty folder.
"""

import hashlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress

import torch

import effbench
from tests.benchmarks.support import BENCH, scratch

KILLS = 30
SUITE = """
effort = "smoke"
epochs = 12
candidates = [
  { name = "depth", method = "adaptive-depth", precisions = ["int8"] },
  { name = "slim", method = "pruning", after = "depth", choice = "FFT", options = { granularity = "channels" } },
]"""


def started(suite, out):
    """Once it has read its images, since a kill during the imports would show nothing."""
    process = subprocess.Popen([BENCH, "run", "--suite", suite, "--out", out], stdout=subprocess.DEVNULL, stderr=-1)
    next((line for line in process.stderr if line.startswith((b"Reading", b"Scoring"))), None)
    return process


def finished(out):
    """What must survive: the content of each record and file, and each checkpoint's epochs."""
    paths = [*out.glob("records/*.json"), *out.glob("models/*.onnx")]
    results = {(path.name, hashlib.sha256(path.read_bytes()).digest()) for path in paths}
    for path in out.glob("checkpoints/*.pt"):
        results |= {(path.name, str(epoch)) for epoch in torch.load(path)["history"]}
    return results


def outcome(out):
    return effbench.load(out).table[["variant", "top1_pct", "file"]].to_dict("records")


with scratch() as folder:
    suite, chance = folder / "suite.toml", random.Random(0)
    suite.write_text(SUITE)
    with started(suite, folder / "whole") as process:
        started_s = time.perf_counter()
        process.stderr.read()
    work_s, expected = time.perf_counter() - started_s, outcome(folder / "whole")
    kills = runs = lost = wrong = 0
    phases = Counter()
    while kills < KILLS:
        out, before = folder / f"run-{runs}", set()
        while True:
            with started(suite, out) as process:
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=chance.uniform(0, 0.7 * work_s) if kills < KILLS else None)
                if process.poll() is None:
                    os.kill(process.pid, signal.SIGKILL)
            lost += len(before - (before := finished(out)))
            if process.returncode != -signal.SIGKILL:
                break
            kills += 1
            phases["measuring" if len(list(out.glob("models/*.onnx"))) == len(expected) else "making files"] += 1
        runs += 1
        wrong += process.returncode != 0 or outcome(out) != expected
    print(f"{kills} kills over {runs} runs: {lost} finished results lost or changed, {wrong} runs failed or differed")
    print(f"Killed while {dict(phases)}")
