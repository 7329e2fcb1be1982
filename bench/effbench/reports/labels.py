"""Places labels beside their points, clear of each other and of the marks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from numpy.typing import NDArray

from effbench.wording import one_line

_DISTANCES_PT = (7, 14, 24, 38, 56, 80, 110)
_ANGLES = np.radians([135, 90, 180, 45, 112, 158, 0, 315, 270, 225, 68, 22, 338, 292, 248, 202])
_MARK_PT = 5
_PADDING_PT = 1.5


def shortened(name: str) -> str:
    return one_line(name if len(name) <= 32 else f"{name[:18]}…{name[-13:]}")


def place(axes: Axes, labels: Sequence[tuple[str, float, float]], marks: Sequence[tuple[float, float]]) -> None:
    """Label each (text, x, y), the first with most choice. One that fits nowhere is left out, never overlaid."""
    axes.autoscale_view()  # Until the limits are settled, positions on the page are not known.
    pixels_per_pt = axes.figure.dpi / 72
    to_pt = lambda xy: axes.transData.transform(xy) / pixels_per_pt  # noqa: E731
    centres = to_pt(np.array(marks))
    taken = np.hstack([centres - _MARK_PT, centres + _MARK_PT])  # Boxes, as left, bottom, right and top.
    leaders = np.empty((0, 4))
    frame = np.array(axes.bbox.extents) / pixels_per_pt
    for text, x, y in labels:
        label = _annotation(axes, text, x, y)
        half = np.array(label.get_window_extent().size) / pixels_per_pt / 2 + _PADDING_PT
        label.remove()
        anchor = to_pt((x, y))
        options = []
        for distance in _DISTANCES_PT:
            for rank, angle in enumerate(_ANGLES):
                direction = np.array([np.cos(angle), np.sin(angle)])
                near = anchor + distance * direction
                centre = near + half * direction / np.abs(direction).max()
                box = np.hstack([centre - half, centre + half])
                inside = (box[:2] >= frame[:2]).all() and (box[2:] <= frame[2:]).all()
                if inside and not _overlaps(box, taken).any() and not _overlaps(box, leaders).any():
                    path = np.linspace(anchor + _DISTANCES_PT[0] * direction, near, distance // 3)
                    dots = np.hstack([path, path])
                    crossings = int(_overlaps(dots[1:, None], taken).any(axis=1).sum())
                    options.append((distance + rank / 2 + 12 * crossings, centre, near, box, dots))
            if options and min(option[0] for option in options) < distance + 10:
                break
        if options:
            _, centre, near, box, dots = min(options, key=lambda option: option[0])
            _annotation(axes, text, x, y).set_position(tuple(centre - anchor))
            ends = axes.transData.inverted().transform(np.array([anchor, near]) * pixels_per_pt)
            axes.plot(*ends.T, color="0.35", linewidth=0.5, zorder=2, scalex=False, scaley=False)
            taken, leaders = np.vstack([taken, box]), np.vstack([leaders, dots])


def _annotation(axes: Axes, text: str, x: float, y: float) -> Annotation:
    backing = {"boxstyle": "square,pad=0.1", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    return axes.annotate(
        text, (x, y), (0, 0), textcoords="offset points", ha="center", va="center", size=8, bbox=backing, zorder=5
    )


def _overlaps(box: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray(((box[..., :2] < others[:, 2:]) & (box[..., 2:] > others[:, :2])).all(axis=-1))
