"""`bench table` and `bench search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import effbench
from effbench.cli import options
from effbench.cli.options import keywords_of
from effbench.cli.outcome import NOT_MET, explained
from effbench_methods.once_for_all.names import SPACES

if TYPE_CHECKING:
    from effbench.searching import Found

app = typer.Typer()

_SHOWN_ROWS = 12


def _option(help_text: str, metavar: str) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


@app.command()
def table(
    space: Annotated[str, _option(f"{', '.join(SPACES)}, or adaptive-depth.", "NAME")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The table, as JSON.")] = Path("table.json"),
    csv: Annotated[Path | None, _option("Also write it as CSV.", "FILE")] = None,
    data: Annotated[str | None, _option("The images that it is for: their size and classes.", "NAME|PATH")] = None,
    resolution: Annotated[str | None, _option("The largest input, in place of the images' size.", "N|WxH")] = None,
    model: Annotated[str | None, _option("The network of --space adaptive-depth.", "NAME")] = None,
    device: Annotated[list[str] | None, _option("One device, as for bench run. [default: cpu]", "NAME")] = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    remote_python: options.RemotePython = None,
    meter: options.Meter = None,
    batch: Annotated[list[str] | None, _option("Images in a call. [default: 1]", "N")] = None,
    threads: Annotated[list[str] | None, _option("Threads of the runtime. [default: 1]", "N")] = None,
    fps: Annotated[list[str] | None, _option("Pace the calls as a camera would.", "RATE")] = None,
) -> None:
    """Measure each block's latency and energy on a device."""
    keywords = keywords_of(locals())
    with explained():
        costs = effbench.cost_table(**keywords)
    from effbench.tabulating.summary import error_lines

    typer.echo("\n".join(["", *error_lines(costs)]))
    for name, keys in sorted(costs.variants.items()):
        energy = f", {costs.energy_mj.predict(keys):.4g} mJ" if costs.energy_mj else ""
        typer.echo(f"  {name}: {costs.latency_ms.predict(keys):.4g} ms{energy} predicted")
    typer.echo(f"Wrote {' and '.join(map(str, filter(None, (out, csv))))}")


@app.command()
def search(
    space: Annotated[str, _option(f"{', '.join(SPACES)}.", "NAME")],
    predictor: Annotated[Path, _option("From --suite once-for-all, or the released one.", "FILE")],
    table: Annotated[Path | None, _option("From bench table, or the folder of released ones.", "PATH")] = None,
    max_latency: Annotated[str | None, _option("Such as 25ms.", "TIME")] = None,
    max_energy: Annotated[str | None, _option("For each image, such as 20mJ.", "ENERGY")] = None,
    max_macs: Annotated[str | None, _option("Such as 300M.", "N")] = None,
    sampled: Annotated[bool, typer.Option("--sampled", help="Look up the sampled subnets only.")] = False,
    device: Annotated[str | None, _option("Refuse a table for any other device.", "NAME")] = None,
    batch: Annotated[int | None, _option("Refuse a table for any other batch size.", "N")] = None,
    threads: Annotated[int | None, _option("Refuse a table for any other number of threads.", "N")] = None,
    evaluations: Annotated[int | None, _option("Subnets that the predictor scores. [default: 30000]", "N")] = None,
    seed: Annotated[int | None, _option("Of the evolution.", "N")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results.csv goes.")] = Path("results", "search"),
) -> None:
    """Predict the front of a Once-for-All space, or its best subnet within limits."""
    keywords = {name: value for name, value in locals().items() if value is not None}
    with explained():
        found = effbench.search(**keywords)
    if found.problem:
        typer.echo(found.problem, err=True)
        raise typer.Exit(NOT_MET)
    typer.echo("\n".join([*found.notes, "", *_lines(found), "", f"Wrote {out / 'results.csv'}"]))


def _lines(found: "Found") -> list[str]:
    from effbench.searching.rows import describe

    rows: list[Any] = found.rows
    places = sorted({round(index * (len(rows) - 1) / (_SHOWN_ROWS - 1)) for index in range(_SHOWN_ROWS)})
    lines = [f"Predicted front: {len(places)} of its {len(rows):,} subnets" if len(rows) > 1 else "Predicted best"]
    for row in (rows[place] for place in places):
        costs = (f"{describe(c, row[c]):>13}" for c in ("latency_ms", "energy_mj", "macs") if row[c] is not None)
        lines.append(f"  {row['top1_pct']:6.2f}%{''.join(costs)}  {row['variant']}")
    return lines
