"""A source whose pictures are each a file."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from effbench import keys
from effbench.data.digests import content_digests
from effbench.data.source import Source


class Entry(NamedTuple):
    path: Path
    label: str | int
    group: str | None = None


def source_of(entries: Mapping[str, Sequence[Entry]], notes: Sequence[str]) -> Source:
    labels = {split: [entry.label for entry in listed] for split, listed in entries.items()}
    groups = {split: [entry.group for entry in listed] for split, listed in entries.items()}
    digests = {split: content_digests([entry.path for entry in listed]) for split, listed in entries.items()}
    return Source(
        fingerprint=keys.digest({split: hashlib.sha256(b"".join(each)).hexdigest() for split, each in digests.items()}),
        labels=labels,
        contents=lambda split: (entry.path for entry in entries[split]),
        place=lambda split, row: str(entries[split][row].path),
        groups=groups if any(map(any, groups.values())) else {},
        digests=digests,
        notes=notes,
    )
