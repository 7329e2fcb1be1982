"""`bench pick`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import effbench
from effbench.cli import options
from effbench.cli.outcome import NOT_MET, explained

app = typer.Typer()


def _option(metavar: str, help_text: str) -> object:
    return typer.Option(metavar=metavar, help=help_text, show_default=False)


@app.command()
def pick(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A finished run, or several that compare.")],
    max_latency: Annotated[str | None, _option("TIME", "Of one call, such as 5ms.")] = None,
    max_p99: Annotated[str | None, _option("TIME", "That 99 calls in 100 stay within.")] = None,
    max_energy: Annotated[str | None, _option("ENERGY", "For one image, such as 20mJ.")] = None,
    max_memory: Annotated[str | None, _option("BYTES", "To load and run the file, such as 200MB.")] = None,
    max_size: Annotated[str | None, _option("BYTES", "Of the file, such as 2MB.")] = None,
    min_accuracy: Annotated[str | None, _option("PERCENT", "On the validation images, such as 90.")] = None,
    prefer: Annotated[
        str | None,
        _option("WHAT", "accuracy, latency, energy, memory or size. [default: accuracy if a cost has a limit]"),
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="PATH", help="Copy the file here.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Let -o replace a file that is not this run's.")] = False,
    device: Annotated[str | None, _option("NAME", "Where the run has several; or the device's TOML file.")] = None,
    power_mode: Annotated[str | None, _option("NAME", "Where the runs have several.")] = None,
    batch: Annotated[int | None, _option("N", "Where the run has several.")] = None,
    threads: Annotated[int | None, _option("N", "Where the run has several.")] = None,
    fps: Annotated[float | None, _option("RATE", "Where the run has several. 0 is calls back to back.")] = None,
    verify: Annotated[bool, typer.Option(help="Measure the winner again on the device.")] = True,
    trust: Annotated[bool, typer.Option("--trust", help="Load a .pt2 program, which can run any code.")] = False,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result for scripts.")] = False,
) -> None:
    """Choose the best variant within limits, measure it again, and hand over its file."""
    keywords = {name: value for name, value in locals().items() if name != "as_json"}
    with explained():
        result = effbench.pick(**keywords)
    if as_json:
        fields = {name: getattr(result, name) for name in ("found", "variant", "verified", "file", "code", "figures")}
        typer.echo(json.dumps(fields, indent=2, default=str))
    else:
        typer.echo(f"{result}\n\nTo run it as it was measured:\n\n{result.code}" if result else result, nl=not result)
    if not result:
        raise typer.Exit(NOT_MET)
