"""Finds images that are nearly the same in two splits, as a clip's frames and re-saved copies are."""

from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from effbench.data.decoding import blocks

_MAX_SOUGHT = 5000  # Each is compared with a whole split, so a limit keeps the time linear.
_COARSE_SIDE, _FINE_SIDE = 8, 16
_SAMPLED_SIDE = 64
_LEAST_COARSE_LIKENESS = 0.9
_LOOKALIKE_QUANTILE = 0.95
_SHARE_OF_LOOKALIKE_DISTANCE = 0.3
_ALWAYS_SAME_DISTANCE = 0.05
_ROWS_PER_PRODUCT = 512


class Side(NamedTuple):
    role: str
    path: Path  # Of decoded images.
    rows: range  # Its own among them.
    place: Callable[[int], str]


def notes(sides: Sequence[Side]) -> list[str]:
    """A sentence for each split that repeats images of an earlier one."""
    sketches = {side.role: _sketches(side) for side in sides}
    found = []
    for known, side in combinations(sides, 2):
        sought = np.unique(np.linspace(0, len(side.rows) - 1, _MAX_SOUGHT).round().astype(np.int64))
        nearest, likeness = _nearest(sketches[side.role][sought], sketches[known.role])
        ours, theirs = (rows[likeness >= _LEAST_COARSE_LIKENESS] for rows in (sought, nearest))
        limits = _limits(sketches[side.role][ours], sketches[known.role])
        if len(ours) and (same := _distances(side, ours, known, theirs) <= limits).any():
            among = f"{len(sought):,}{' sampled' * (len(sought) < len(side.rows))} {side.role} images"
            found.append(
                f"{same.sum():,} of {among} are near-duplicates of {known.role} images, which flatters their accuracy: "
                f"{side.place(ours[same][0])} is like {known.place(theirs[same][0])}."
            )
    return found


def _sketches(side: Side) -> NDArray[np.float32]:
    """Tiny grey pictures, scaled so that the product of two is their correlation."""
    sketches = np.concatenate([_shrunk(block, _COARSE_SIDE).mean(axis=2) for block in blocks(side.path, side.rows)])
    sketches -= sketches.mean(axis=1, keepdims=True)
    sketches /= np.linalg.norm(sketches, axis=1, keepdims=True).clip(min=1e-3)
    return sketches


def _nearest(sought: NDArray[np.float32], known: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    nearest, best = np.zeros(len(sought), np.int64), np.zeros(len(sought), np.float32)
    for start in range(0, len(known), _ROWS_PER_PRODUCT):
        likeness = sought @ known[start : start + _ROWS_PER_PRODUCT].T
        rows = likeness.argmax(axis=1)
        highest = likeness[np.arange(len(sought)), rows]
        nearest, best = np.where(highest > best, start + rows, nearest), np.maximum(best, highest)
    return nearest, best


def _limits(sought: NDArray[np.float32], known: NDArray[np.float32]) -> NDArray[Any]:
    """A duplicate is far closer than a mere lookalike, which among centred products or digits is close already."""
    likeness = np.quantile(sought @ known[:: 1 + len(known) // _ROWS_PER_PRODUCT].T, _LOOKALIKE_QUANTILE, axis=1)
    distances = np.sqrt(2 - 2 * likeness.clip(max=1))
    return np.asarray(_SHARE_OF_LOOKALIKE_DISTANCE * distances).clip(min=_ALWAYS_SAME_DISTANCE)


def _distances(one: Side, rows: NDArray[np.int64], other: Side, other_rows: NDArray[np.int64]) -> NDArray[Any]:
    """Between pairs of images, in colour and in more detail, as a share of their contrast."""
    distances = []
    for pair in zip(
        blocks(one.path, rows + one.rows.start), blocks(other.path, other_rows + other.rows.start), strict=True
    ):
        ours, theirs = (_shrunk(block, _FINE_SIDE) for block in pair)
        contrast = np.sqrt(ours.var(axis=1).mean(axis=1)).clip(min=1e-3)
        distances.append((ours - theirs).std(axis=(1, 2)) / contrast)  # A change of brightness alone does not count.
    return np.concatenate(distances)


def _shrunk(images: NDArray[np.uint8], side: int) -> NDArray[np.float32]:
    """N x cells x C means."""
    values: NDArray[Any] = images[:, :: max(1, images.shape[1] // _SAMPLED_SIDE)].astype(np.float32)
    count, height, width, channels = values.shape
    values = _averaging(height, side) @ values.reshape(count, height, -1)
    values = values.reshape(-1, width * channels) @ np.kron(_averaging(width, side).T, np.eye(channels, dtype="f"))
    return np.asarray(values.reshape(count, -1, channels), np.float32)


def _averaging(length: int, side: int) -> NDArray[np.float32]:
    """The matrix that takes a line of pixels to the means of its `side` parts."""
    side = min(side, length)
    members = np.arange(length) * side // length == np.arange(side)[:, None]
    return np.asarray(members / members.sum(axis=1, keepdims=True), np.float32)
