"""The state of a training after its last finished epoch, and other finished work that is worth keeping."""

import hashlib
import io
import logging
import uuid
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from effbench_methods.errors import MethodError

FORMAT_VERSION = 1
History = list[dict[str, float]]  # An entry for each finished epoch.


def write(path: Path, state: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Two workers of a cluster may synthesise the same images at once.
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    content = io.BytesIO()  # Writing the file itself, torch would report a full disk as an internal error.
    torch.save({"format_version": FORMAT_VERSION, **state}, content)
    try:
        partial.write_bytes(content.getbuffer())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Any] | None:
    """None unless the file is there and sound."""
    if not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but loads changed weights without a word.
            if archive.testzip():
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        found = state["format_version"]
    except (MemoryError, PermissionError):
        raise
    except Exception:  # Damaged pickles raise errors of any type.
        logging.getLogger("effbench").warning("%s is damaged, so that work is done again.", path)
        return None
    if found > FORMAT_VERSION:
        raise MethodError(
            f"{path} has format version {found}, and this effbench reads up to {FORMAT_VERSION}. Upgrade effbench."
        )
    return state


def save(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer], history: History) -> None:
    write(
        path, {"network": network.state_dict(), "optimisers": [o.state_dict() for o in optimisers], "history": history}
    )


def restore(state: dict[str, Any], network: nn.Module, optimisers: list[torch.optim.Optimizer]) -> History:
    network.load_state_dict(state["network"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    history: History = state["history"]
    return history


def weights_digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:20]
