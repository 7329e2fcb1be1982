"""`bench report` and `bench pick --no-verify` on 10,000 records, as whole processes, and the page in Chromium.

The figures in the records are invented. Each timing has 4,800 calls, as many as a real one of a 0.05 ms file; slower
files have fewer. The baseline is a process that only parses the same records with the standard json module.
"""

import shutil
import subprocess
import sys
import time
from statistics import median

import numpy as np

from tests.bench import browser, invented
from tests.benchmarks.support import command_s, scratch

TIMED = (12, 40, 10)
SHAPES = {
    "3,333 variants on one front": (invented.crowd(3333, False, 0.1), ["cpu"], [1]),
    "100 variants under 49 conditions, with energy": (invented.crowd(100, True, 0.1), list("abcdefg"), range(1, 8)),
}
PARSE = "import json, pathlib, sys\nfor p in pathlib.Path(sys.argv[1]).iterdir(): json.loads(p.read_bytes())"
# From an event to the frame that shows its result.
RESPONSE_MS = """async ([selector, event]) => {
    const [target, started] = [document.querySelector(selector), performance.now()];
    if (event === "input") target.value = Math.round(target.max * Math.random());
    target.dispatchEvent(new Event(event));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""


def seconds(action):
    started_s = time.perf_counter()
    action()
    return time.perf_counter() - started_s


def measure(home, title, variants, devices, batches):
    run = invented.write_run(home / "run", variants, devices, batches, labels=np.arange(10_000) % 100, timed=TIMED)
    records = list(run.glob("records/*"))
    print(f"{title}: {len(records):,} records, {sum(path.stat().st_size for path in records) / 1e6:.0f} MB")
    parse_s = seconds(lambda: subprocess.run([sys.executable, "-c", PARSE, run / "records"], check=True))
    print(f"  parsing them with json: {parse_s:.2f} s")
    limits = ["--device", devices[0], "--batch", 1, "--max-latency", "30us", "--no-verify", "-o", home / "picked.onnx"]
    for arguments in (["report", run], ["pick", run, *limits, "--force"]):
        shutil.rmtree(home / "cache" / "points", ignore_errors=True)
        first_s, again_s = command_s(*arguments), median(command_s(*arguments) for _ in range(3))
        print(f"  bench {arguments[0]}: {first_s:.2f} s with an empty cache, then {again_s:.2f} s")
    with browser.chromium() as chromium, browser.opened(chromium, run) as page:
        ready_s = page.evaluate("performance.now()") / 1e3
        print(f"  the page, {(run / 'report.html').stat().st_size / 1e6:.1f} MB: ready in {ready_s:.2f} s")
        for name, *how in [("slider", "input[type=range]", "input"), ("sorting", ".variants th button", "click")]:
            times_ms = [(page.evaluate(RESPONSE_MS, how), browser.settled(page))[0] for _ in range(5)]
            print(f"  {name}: {median(times_ms):.0f} ms")
        print(f"  redrawing the plot: {1e3 * seconds(lambda: page.evaluate('drawFront().then(() => 0)')):.0f} ms")
    shutil.rmtree(run)


if __name__ == "__main__":
    with scratch() as folder:
        for name, shape in SHAPES.items():
            measure(folder, name, *shape)
