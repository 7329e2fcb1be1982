"""Digests that name a result by everything that it depends on."""

import hashlib
from functools import cache
from pathlib import Path

import msgspec

from effbench_devices.files import sha256_of


def digest(inputs: object) -> str:
    return hashlib.sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:20]


@cache
def code_digest(*places: Path) -> str:
    """Of the Python files in these folders, and of these files."""
    return sha256_of(*(path for place in places for path in (sorted(place.rglob("*.py")) or [place])))[:20]
