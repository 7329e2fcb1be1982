"""The state of a training after its last finished epoch, and other finished work that is worth keeping."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import torch
from torch import nn

FORMAT_VERSION = 1
History = list[dict[str, float]]  # An entry for each finished epoch.


def write(path: Path, state: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    # Given a path, torch would report a full disk as an internal error.
    with partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, **state}, file)
    partial.replace(path)


def read(path: Path) -> dict[str, Any] | None:
    """None unless the file is there and sound."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None
    except Exception:  # Damaged pickles raise errors of any type.
        logging.getLogger("effbench").warning("%s is damaged, so that work is done again.", path)
        return None


def save(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer], history: History) -> None:
    write(
        path, {"network": network.state_dict(), "optimisers": [o.state_dict() for o in optimisers], "history": history}
    )


def restore(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer]) -> History | None:
    if (state := read(path)) is None:
        return None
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
