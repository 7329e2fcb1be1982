"""Options that several commands share, and the parsing of their text."""

from pathlib import Path
from typing import Annotated, Any

import typer

_NUMBER_LISTS: dict[str, tuple[type, str]] = {
    **dict.fromkeys(["batch", "threads"], (int, ",")),
    **dict.fromkeys(["fps", "mean", "std"], (float, ",")),
    **dict.fromkeys(["resolution", "frame"], (int, "x")),
}


def _text(help_text: str, metavar: str) -> object:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


Device = Annotated[
    list[str] | None,
    _text("cpu (the default), cuda[:N], jetson, arm, raspberry-pi, an added name or a TOML file. Repeatable.", "NAME"),
]
Host = Annotated[str | None, _text("Measure on this board, through ssh.", "USER@HOST")]
SshConfig = Annotated[Path | None, _text("An ssh configuration to use in place of your own.", "FILE")]
RemotePython = Annotated[
    str | None, _text("The board's Python, with NumPy and onnxruntime. [default: python3]", "PATH")
]
Meter = Annotated[str | None, _text("auto, none, rapl, nvml, jetson, pmic, hwmon:NAME or command:COMMAND.", "SPEC")]
Batch = Annotated[list[str] | None, _text("Images in a call; a list makes a sweep. [default: 1]", "N,...")]
Threads = Annotated[list[str] | None, _text("Threads of the runtime; a list makes a sweep. [default: 1]", "N,...")]
Fps = Annotated[list[str] | None, _text("Pace the calls as a camera would.", "RATE,...")]
MinCalls = Annotated[int | None, _text("Time each file at least this often; p99 needs 300.", "N")]
Remeasure = Annotated[bool, typer.Option("--remeasure", help="Time and meter again, in place of reusing records.")]
Data = Annotated[str | None, _text("A folder of images, a CSV, parquet or .npz files, or a known set.", "NAME|PATH")]
Classes = Annotated[Path | None, _text("The names of the model's outputs, one on each line.", "FILE")]
Mean = Annotated[str | None, _text("Subtracted from each channel, after scaling.", "R,G,B")]
Std = Annotated[str | None, _text("Divides each channel, after the mean.", "R,G,B")]
Resolution = Annotated[str | None, _text("The input's size in pixels, where the model leaves it open.", "N|WxH")]
Out = Annotated[Path | None, _text("Where the results go. [default: under results/]", "DIR")]


def keywords_of(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the API's keywords of the same names. What was not given keeps the API's default."""
    return {name: _parsed(name, value) for name, value in given.items() if value is not None}


def _parsed(name: str, value: Any) -> Any:
    """An option's value, as a list of numbers if it is one."""
    if name not in _NUMBER_LISTS:
        return value
    kind, separator = _NUMBER_LISTS[name]
    text = value if isinstance(value, str) else separator.join(value)
    try:
        return [kind(word) for word in text.lower().split(separator)]
    except ValueError:
        problem = f"{text!r} is not {'whole ' * (kind is int)}numbers separated by {separator!r}."
        raise typer.BadParameter(problem, param_hint=f"--{name}") from None
