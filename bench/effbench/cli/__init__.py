"""The `bench` command, a thin layer over the Python API. Libraries are imported only by the command that runs."""

import atexit
import gc
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

import effbench
from effbench.cli import check, devices, options, pick, search
from effbench.cli.options import keywords_of
from effbench.cli.outcome import conclude, explained

_OBJECTS_BETWEEN_COLLECTIONS = 30_000

app = typer.Typer(
    help="Find which version of an image classifier to ship on a device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.add_typer(pick.app)
app.add_typer(check.app)
app.add_typer(search.app)
app.add_typer(devices.app, name="devices")


@app.command()
def run(
    suite: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="all, adaptive-depth, once-for-all, pruning, quantization, dense, paper-TECHNIQUE or a TOML file.",
        ),
    ],
    data: options.Data = None,
    classes: options.Classes = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A built-in, timm or torchvision name, or package.module:factory."),
    ] = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="A checkpoint to start from, or none.")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    resolution: options.Resolution = None,
    effort: Annotated[
        str | None, typer.Option(metavar="NAME", help="smoke, quick (the default), standard or paper.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="In place of the effort's.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of the first weights and the shuffling.")] = None,
    time_budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="Fit the epochs to this, such as 30m.")
    ] = None,
    repeats: Annotated[int | None, typer.Option(metavar="N", help="Train from this many random starts.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Train on this Dask cluster.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan, with its time and disk, and stop.")
    ] = False,
    out: options.Out = None,
    device: options.Device = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
    batch: options.Batch = None,
    threads: options.Threads = None,
    fps: options.Fps = None,
    min_calls: options.MinCalls = None,
    remeasure: options.Remeasure = False,
) -> None:
    """Train, export, measure and report. Resumes when run again."""
    keywords = keywords_of(locals())
    with explained():
        results = effbench.run(**keywords)
    if dry_run:
        typer.echo(results)
    else:
        conclude(results)


@app.command()
def profile(
    files: Annotated[list[Path], typer.Argument(metavar="FILE.onnx...", help="The first is the reference.")],
    data: options.Data = None,
    classes: options.Classes = None,
    scale: Annotated[float | None, typer.Option(metavar="N", help="Divides each pixel. [default: 255]")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    resolution: options.Resolution = None,
    crop: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Score the central share of each picture, such as 0.875.")
    ] = None,
    frame: Annotated[str, typer.Option(metavar="WxH", help="The camera frame whose resizing is timed.")] = "640x480",
    layers: Annotated[bool, typer.Option("--layers", help="Also time each operator.")] = False,
    out: options.Out = None,
    device: options.Device = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
    batch: options.Batch = None,
    threads: options.Threads = None,
    fps: options.Fps = None,
    min_calls: options.MinCalls = 0,
    remeasure: options.Remeasure = False,
) -> None:
    """Measure anyone's ONNX classifiers; with --data, their accuracy too."""
    keywords = keywords_of(locals())
    with explained():
        results = effbench.profile(**keywords)
    conclude(results)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of finished runs.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: DIR, or results/combined]")] = None,
) -> None:
    """Draw the reports again, for one run or several together."""
    with explained():
        results = effbench.report(folders, out=out)
    conclude(results)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal may have no way to show ± or a file's name.
    # Libraries make a million lasting objects. Searching them for garbage, as they load and at exit, takes seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    app(prog_name="bench")
