"""The default run from an empty cache, the same command again, and --help. `float32` turns bfloat16 off."""

import sys
from importlib.resources import files
from statistics import median

import effbench
from tests.benchmarks.support import command_s, command_s_and_gb, library_s, scratch

with scratch() as folder:
    suite = "adaptive-depth"
    if "float32" in sys.argv:
        text = (files("effbench.suites") / f"{suite}.toml").read_text()
        suite = folder / "float32.toml"
        suite.write_text(f"{text}\n[training]\nbfloat16 = false\n")
    command = ("run", "--suite", suite, "--out", folder / "run")
    with (folder / "progress").open("w") as progress:
        seconds, gigabytes = command_s_and_gb(*command, progress=progress)
    log = (folder / "progress").read_text()
    print(f"{log}outside training, scoring and timing: {1 - library_s(log) / seconds:.1%}")
    top1_pct = effbench.load(folder / "run").table.set_index("variant")["top1_pct"]
    print(f"first run: {seconds:.1f} s, {gigabytes:.2f} GB")
    print(
        f"super-net {top1_pct['depth-FFF']:.2f}%, base-net {top1_pct['depth-TTT']:.2f}%, dense {top1_pct['dense']:.2f}%"
    )
    print(f"again: {median(command_s(*command) for _ in range(3)):.2f} s")
    print(f"--help: {median(command_s('--help') for _ in range(9)):.3f} s")
