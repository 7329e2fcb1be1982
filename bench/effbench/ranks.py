"""`bench run` under torchrun: the first rank runs as usual, and the others join in its trainings."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from effbench.progress import Progress
from effbench_devices.worker.lock import machine_lock
from effbench_methods.errors import VariantError

if TYPE_CHECKING:
    from effbench_methods.training.team import Team


@contextmanager
def leading() -> Iterator[Team | None]:
    """None outside torchrun. On any rank but the first, this ends the process once the run is over."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield None
        return
    from effbench_methods.training.team import Team

    with Team.joined() as team:
        if team.rank == 0:
            yield team
            team.shared(None)
            return
        _follow(team)
    raise SystemExit(0)


def _follow(team: Team) -> None:
    from effbench.materials import Materials

    materials = None
    while (order := team.shared(None)) is not None:
        start, lesson = order
        if materials is None:
            materials = Materials(start)
            materials.read_images(Progress(quiet=True))
        # One rank holds each machine's lock. Two would deadlock, with one giving way and the other waiting for it.
        lock = machine_lock(False) if os.environ["LOCAL_RANK"] == "0" else nullcontext(lambda: None)
        with lock as give_way, suppress(VariantError):  # The first rank meets the same error, and reports it.
            lesson.fit(materials.batches, on_step=lambda *_, give_way=give_way: give_way(), team=team)
