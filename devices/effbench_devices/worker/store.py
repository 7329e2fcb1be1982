"""The measured machine's private cache: a folder for each file received and for each engine built."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Collection

from . import wire
from .errors import JobError

_CHUNK_BYTES = 1 << 20


class Store:
    def __init__(self, limit_bytes: int) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        home = os.environ.get("EFFBENCH_HOME")
        self._root = Path(home, "cache", "worker") if home else Path(cache, "effbench", "worker")
        self._limit_bytes = limit_bytes

    def find(self, key: str) -> Path | None:
        """The folder of that name, now marked as the most recently used."""
        folder = self._root / key
        if not folder.is_dir():
            return None
        os.utime(folder)
        return folder

    def scratch(self, key: str, keep: Collection[str]) -> Path:
        """A folder for a runtime to fill."""
        if not self.find(key):
            self._make_room(0, keep)
        (self._root / key).mkdir(exist_ok=True)
        return self._root / key

    def receive(self, stream: IO[bytes], key: str, sizes_bytes: dict[str, int], keep: Collection[str]) -> None:
        """Read the named parts from `stream`. They appear under `key`, their joint SHA-256, only when whole."""
        self._make_room(sum(sizes_bytes.values()), keep)
        with tempfile.TemporaryDirectory(dir=self._root) as partial:
            folder = Path(partial, key).resolve()
            digest = hashlib.sha256()
            for name, size_bytes in sizes_bytes.items():
                path = (folder / name).resolve()
                if folder not in path.parents:
                    raise JobError(
                        f"{name} lies outside the model's folder. Save the model with its weights beside it."
                    )
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    for offset in range(0, size_bytes, _CHUNK_BYTES):
                        chunk = wire.read_exactly(stream, min(_CHUNK_BYTES, size_bytes - offset))
                        digest.update(chunk)
                        file.write(chunk)
            if digest.hexdigest() != key:
                raise JobError("The file changed while it was being measured. Run the command again.")
            if not self.find(key):  # Another run may have sent it meanwhile.
                folder.rename(self._root / key)

    def _make_room(self, needed_bytes: int, keep: Collection[str]) -> None:
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        sizes_bytes = {
            folder: sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            for folder in sorted(self._root.iterdir(), key=lambda folder: folder.stat().st_mtime_ns)
        }
        needed_now_bytes = needed_bytes + sum(size for folder, size in sizes_bytes.items() if folder.name in keep)
        if needed_now_bytes > self._limit_bytes:
            raise JobError(
                f"The files need {needed_now_bytes / 1e6:.1f} MB on the device, and its cache is limited to "
                f"{self._limit_bytes / 1e6:g} MB. Raise cache_mb in a device file."
            )
        excess_bytes = needed_bytes + sum(sizes_bytes.values()) - self._limit_bytes
        for folder, size_bytes in sizes_bytes.items():
            if excess_bytes > 0 and folder.name not in keep:
                shutil.rmtree(folder, ignore_errors=True)
                excess_bytes -= size_bytes
