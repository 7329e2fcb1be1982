"""`bench check`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import effbench
from effbench.cli import options
from effbench.cli.options import keywords_of
from effbench.cli.outcome import INCONCLUSIVE, NOT_MET, explained

app = typer.Typer()


def _option(help_text: str, metavar: str) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


@app.command()
def check(
    subject: Annotated[Path, typer.Argument(metavar="NEW.onnx|DIR", help="A file, or the folder of a run.")],
    against: Annotated[Path | None, _option("The file to compare NEW.onnx with.", "OLD.onnx")] = None,
    baseline: Annotated[Path | None, _option("Compare DIR's variants with this baseline.", "FILE")] = None,
    save_baseline: Annotated[Path | None, _option("Record DIR's ratios on this machine.", "FILE")] = None,
    variant: Annotated[list[str] | None, _option("Only this variant of DIR. Repeatable.", "NAME")] = None,
    min_speedup: Annotated[float | None, _option("The least old time over new time. [default: 0.95]", "RATIO")] = None,
    max_accuracy_drop: Annotated[str | None, _option("The most top-1 to lose on --data.", "POINTS")] = None,
    max_energy_ratio: Annotated[float | None, _option("The most new energy over old energy.", "RATIO")] = None,
    max_p99: Annotated[str | None, _option("The longest 99th percentile of a call, such as 5ms.", "TIME")] = None,
    max_size: Annotated[str | None, _option("The largest file, such as 2MB.", "SIZE")] = None,
    energy: Annotated[bool, typer.Option("--energy", help="Measure energy too, as a baseline needs.")] = False,
    max_time: Annotated[str | None, _option("When to stop, such as 2min. [default: 30s a file]", "TIME")] = None,
    on_inconclusive: Annotated[str | None, _option("Exit with 0 or 1 in place of 3.", "pass|fail")] = None,
    markdown: Annotated[Path | None, _option("Write a summary for a job or a pull request.", "FILE")] = None,
    junit: Annotated[Path | None, _option("Write JUnit XML.", "FILE")] = None,
    json: Annotated[Path | None, _option("Write JSON, with the samples.", "FILE")] = None,
    data: options.Data = None,
    classes: options.Classes = None,
    crop: Annotated[float | None, _option("The central share of each picture to use.", "SHARE")] = None,
    scale: Annotated[float | None, _option("Divides each pixel. [default: 255]", "N")] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    resolution: options.Resolution = None,
    device: options.Device = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
    batch: options.Batch = None,
    threads: options.Threads = None,
    fps: options.Fps = None,
) -> None:
    """Guard a speed-up in CI. Exits with 0 if passed, 1 if failed and 3 if inconclusive."""
    keywords = keywords_of(locals())
    with explained():
        verdict = effbench.check(**keywords)
    from effbench.gate import outputs

    typer.echo(outputs.text(verdict))
    if not verdict:
        raise typer.Exit(NOT_MET if verdict.outcome == "failed" else INCONCLUSIVE)
