"""The look that all plots share, and their saving."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter, LogFormatterMathtext, StrMethodFormatter

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")

# A chain has a shade near that of its first technique. All of them show on white and on black.
_METHOD_COLOURS = {
    "adaptive-depth": "#0072B2",
    "adaptive-depth+pruning": "#56B4E9",
    "adaptive-depth+quantization": "#7A66E8",
    "adaptive-depth+pruning+quantization": "#00AFAF",
    "once-for-all": "#D55E00",
    "once-for-all+pruning": "#E69F00",
    "once-for-all+quantization": "#C22F50",
    "once-for-all+pruning+quantization": "#96734B",
    "pruning": "#009E73",
    "pruning+quantization": "#8DB82E",
    "quantization": "#CC79A7",
}

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.dpi": 160,
    "font.size": 9,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "svg.hashsalt": "effbench",
    "text.parse_math": False,
}


class Chart(NamedTuple):
    """A technique's own plot."""

    name: str  # Of its file.
    caption: str
    figure: Figure


def method_colours(methods: Iterable[str]) -> dict[str, str]:
    """The same in every plot. Methods from other packages get the colours that are left."""
    known, found = {"dense": "black"} | _METHOD_COLOURS, dict.fromkeys(methods)
    present = [method for method in known | found if method in found]
    spare = cycle([colour for method, colour in _METHOD_COLOURS.items() if method not in present] or COLOURS)
    return {method: known.get(method) or next(spare) for method in present}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A file's name may be in any script.
        yield


def png(figure: Figure) -> bytes:
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # A log axis writes its ticks as TeX, which is switched off so that names stay text.
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
    content = io.BytesIO()
    figure.savefig(content, format="png", pil_kwargs={"compress_level": 3})
    return content.getvalue()


def svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return content.getvalue()
