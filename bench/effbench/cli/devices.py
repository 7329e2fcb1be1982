"""`bench devices` and `bench devices add`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import effbench
from effbench.cli import options
from effbench.cli.outcome import explained

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def show(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list for scripts.")] = False,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
) -> None:
    """Show what can be measured here, and what is missing."""
    if context.invoked_subcommand:
        return
    with explained():
        found = effbench.devices(host=host, ssh_config=ssh_config, remote_python=remote_python, meter=meter)
    if as_json:
        typer.echo(json.dumps([asdict(device) for device in found], indent=2))
        return
    for device in found:
        typer.secho(f"{device.name}: {'ready' if device.available else 'not available'}", bold=True)
        if not device.available:
            typer.echo(f"  {device.problem}")
            continue
        typer.echo(f"  {device.hardware}{f' at {device.host}' if device.host else ''}")
        typer.echo(f"  Runtime: {device.runtime} ({', '.join(device.precisions)})")
        reading = device.meter and f"{device.meter} reads {device.power_w:.1f} W, covering: {device.meter_scope}"
        typer.echo(f"  Meter: {reading or f'none. {device.meter_problem}'}")


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="What --device will call it.")],
    ssh: Annotated[str, typer.Option(metavar="USER@HOST", help="The board's address.")],
    like: Annotated[
        str | None, typer.Option(metavar="NAME", help="A built-in device. [default: whatever the board is]")
    ] = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
) -> None:
    """Save a board under a name."""
    from effbench_devices import device

    configuration = str(ssh_config.absolute()) if ssh_config else None
    with explained():
        path = device.add(name, like, ssh=ssh, ssh_config=configuration, python=remote_python, meter=meter)
    typer.echo(f"Saved {path}. Check it with `bench devices`, and use it with --device {name}.")
