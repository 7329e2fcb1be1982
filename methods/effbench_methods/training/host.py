"""Finds out whether a step needs the processor, which a CUDA graph would leave out of its replays."""

import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_WAIT_WARNING = "called a synchronizing CUDA operation"


class HostWatch:
    """A wait for the GPU makes a capture fail. A random number from the processor would be frozen without a sign."""

    took_part = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        generators, mode = _generators(), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waited = any(_WAIT_WARNING in str(warning.message) for warning in caught)
        self.took_part |= waited or _generators() != generators


def _generators() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
