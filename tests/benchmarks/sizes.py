"""Each command on small and large inputs, as a whole process, with the part that is not training, scoring or timing.

Arguments choose among the groups: files, networks, images, others.
"""

import subprocess
import sys
import time

import effbench
from tests.benchmarks import inputs
from tests.benchmarks.support import BENCH, library_s, scratch


def command(title, *arguments):
    started_s = time.perf_counter()
    process = subprocess.run([BENCH, *map(str, arguments)], capture_output=True, text=True, check=False)
    elapsed_s = time.perf_counter() - started_s
    if process.returncode not in (0, 1, 3):
        sys.exit(process.stderr)
    print(f"{title:58} {elapsed_s:6.1f} s, {elapsed_s - library_s(process.stderr):5.1f} s of it other", flush=True)


def files(folder):
    inputs.write_files(folder / "small", "small-resnet", 32, 500)
    for count in (1, 500):
        out, paths = folder / f"files-{count}", [folder / "small" / f"{index}.onnx" for index in range(count)]
        command(f"profile, {count} file(s)", "profile", *paths, "--out", out)
        command("  again", "profile", *paths, "--out", out)
        command("  report", "report", out)
        command("  pick", "pick", out, "-o", folder / f"{count}.onnx")
        started_s = time.perf_counter()
        rows = len(effbench.load(out).table)
        print(f"  effbench.load(...).table: {rows} row(s) in {time.perf_counter() - started_s:.2f} s")


def networks(folder):
    inputs.write_pictures(photos := folder / "photos", 1000, 224)
    for model in ("resnet18", "vit-tiny"):
        inputs.write_files(folder / model, model, 224, 2)
        old, new = (folder / model / f"{index}.onnx" for index in range(2))
        command(f"profile, 2 files of {model} at 224 pixels", "profile", old, new, "--out", folder / f"{model}-two")
        command("  check", "check", new, "--against", old)
        train(f"{model}, 1,000 images of 224 pixels", photos, model, folder / f"{model}-run")


def images(folder):
    for count in (1000, 100_000):
        inputs.write_pictures(pictures := folder / f"pictures-{count}", count, 32)
        train(f"small-resnet, {count:,} images of 32 pixels", pictures, "small-resnet", folder / f"run-{count}")


def train(title, data, model, out):
    options = ("--suite", "dense", "--data", data, "--model", model, "--weights", "none", "--epochs", 1, "--out", out)
    command(f"run, {title}", "run", *options)
    command("  again", "run", *options)


def others(folder):
    command("devices", "devices")
    command("table, the small space", "table", "--space", "small", "-o", folder / "table.json")
    command("run --suite all --dry-run", "run", "--suite", "all", "--dry-run", "--out", folder / "plan")


if __name__ == "__main__":
    for group in (files, networks, images, others):
        if group.__name__ in sys.argv or not sys.argv[1:]:
            with scratch() as home:
                group(home)
