"""`--suite all` on the default data from an empty cache, beside its plan. Further arguments go to the command."""

import subprocess
import sys
from pathlib import Path

import effbench
from tests.benchmarks.support import BENCH, command_s, scratch

with scratch() as folder:
    out = Path(sys.argv[sys.argv.index("--out") + 1]) if "--out" in sys.argv else folder / "run"
    command = ("run", "--suite", "all", "--out", out, *sys.argv[1:])
    subprocess.run([BENCH, *map(str, command), "--dry-run"], check=True)
    print(f"first run: {command_s(*command):.0f} s, again: {command_s(*command):.1f} s")
    results = effbench.load(out)
    table = results.table
    print(table[table["on_front"]][["variant", "method", "top1_pct", "speedup"]].to_string(index=False))
    print(f"{len(table)} files", *results.notes, *results.sections[0].verdict, sep="\n")
