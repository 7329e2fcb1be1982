"""Digests of files' contents, which are read again only when a file has changed."""

import hashlib
import os
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from effbench import atomic
from effbench.data.threads import in_threads
from effbench.errors import InputError
from effbench_devices.files import sha256_of
from effbench_devices.folders import cache_folder

_DIGEST_BYTES = 16
_SETTLED_NS = 2_000_000_000  # File systems keep times this coarsely, so a newer file could change again unseen.
_FILES_PER_TASK = 16


def content_digests(paths: Sequence[Path]) -> list[bytes]:
    stamps, newest_ns = hashlib.sha256(), 0
    for path in paths:
        about = _regular(path)
        stamps.update(f"{about.st_dev} {about.st_ino} {about.st_size} {about.st_mtime_ns} {about.st_ctime_ns}".encode())
        stamps.update(os.fsencode(path) + b"\0")
        newest_ns = max(newest_ns, about.st_ctime_ns)
    known = cache_folder() / "digests" / f"v1-{stamps.hexdigest()[:32]}"
    if known.exists() and known.stat().st_size == _DIGEST_BYTES * len(paths):
        joined = known.read_bytes()
    else:
        settled = time.time_ns() - newest_ns > _SETTLED_NS
        joined = b"".join(in_threads(_digests, paths, _FILES_PER_TASK))
        if settled:
            atomic.write(known, joined)
    return [joined[start : start + _DIGEST_BYTES] for start in range(0, len(joined), _DIGEST_BYTES)]


def _regular(path: Path) -> os.stat_result:
    try:
        about = path.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Restore or remove it.") from error
    if not stat.S_ISREG(about.st_mode):
        raise InputError(f"{path} is not an ordinary file. Remove it from the data.")
    return about


def _digests(paths: list[Path]) -> bytes:
    return b"".join(bytes.fromhex(sha256_of(path))[:_DIGEST_BYTES] for path in paths)
