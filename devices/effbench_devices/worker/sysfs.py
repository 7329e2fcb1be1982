"""Reads of the small files under sys/ and proc/."""

from __future__ import annotations

import os
from pathlib import Path


def read(path: Path) -> str:
    """The start of a file, without the newline or NUL that ends it. Raises OSError."""
    # Raw calls hold the GIL briefly. They also raise on a powered-off sensor, where a buffered read returns None.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 8192).decode(errors="replace").strip("\0 \n")
    finally:
        os.close(descriptor)


def text(path: Path) -> str:
    """Empty when the file is absent or unreadable."""
    try:
        return read(path)
    except OSError:
        return ""


def integer(path: Path) -> int | None:
    """None when the file is absent, unreadable or holds something else."""
    try:
        return int(text(path))
    except ValueError:
        return None
