"""`bench pick`: the best variant within limits, measured again and handed over."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from effbench.errors import InputError
from effbench.picking import conditions, outcome, shipping, snippet
from effbench.picking.choice import Choice
from effbench.picking.limits import PREFERENCES, parse
from effbench.picking.outcome import Pick
from effbench.points import Point
from effbench.results import SectionReader, group_sheets, run_folders
from effbench.wording import one_line
from effbench_devices import device as devices

__all__ = ["Pick", "pick"]


def pick(
    folders: str | Path | Sequence[str | Path],
    *,
    max_latency: str | float | None = None,
    max_p99: str | float | None = None,
    max_energy: str | float | None = None,
    max_memory: str | float | None = None,
    max_size: str | float | None = None,
    min_accuracy: str | float | None = None,
    prefer: str | None = None,
    device: str | None = None,
    power_mode: str | None = None,
    batch: int | None = None,
    threads: int | None = None,
    fps: float | None = None,
    output: str | Path | None = None,
    force: bool = False,
    verify: bool = True,
    trust: bool = False,
    host: str | None = None,
    ssh_config: str | Path | None = None,
    remote_python: str | None = None,
    meter: str | None = None,
    quiet: bool = False,
) -> Pick:
    """Choose on the validation images and the cautious end of each interval. The result is false if nothing fits.

    A limit is text with a unit, or a number of milliseconds, millijoules, bytes or percent.
    """
    costs = {"latency": max_latency, "p99": max_p99, "energy": max_energy, "memory": max_memory, "size": max_size}
    limits = parse({f"max_{name}": value for name, value in costs.items()} | {"min_accuracy": min_accuracy})
    if prefer is not None and prefer not in PREFERENCES:
        raise InputError(f"--prefer takes one of: {', '.join(PREFERENCES)}.")
    device = device and str(device)
    name = devices.find(device).name if device and device.lower().endswith(".toml") else device
    groups = group_sheets({folder: folder.manifest() for folder in run_folders(folders)})
    wanted = {"--device": name, "--power-mode": power_mode, "--batch": batch, "--threads": threads, "--fps": fps}
    section = SectionReader().section(groups[conditions.select([group[0][1].setting for group in groups], wanted)])
    choice = Choice(section, limits, prefer)

    def place(point: Point) -> Path:
        return shipping.destination(point, Path(output), section, force) if output else point.path

    point, measured = choice.best(), "As measured in the run:"
    lines: list[str] = []
    if point and verify:
        from effbench.picking.verifying import verifier
        from effbench.progress import Progress

        place(point)  # Before the device is woken.
        reaching = {"device": device, "host": host, "ssh_config": ssh_config, "remote_python": remote_python}
        limited = {limit.quantity.name for limit in limits}
        with verifier(section.setting, reaching | {"meter": meter}, limited, trust, Progress(quiet)) as checker:
            point, lines = choice.verified(checker.measure)
        but = "" if checker.with_energy or not (point and point.energy_mj) else ", but for energy, which is the run's"
        measured = f"As measured again just now{but}:"
    now = replace(section, points=[choice.fresh.get(p, p) for p in section.points])
    if point is None:
        nearest = choice.nearest()
        lines += outcome.missed_lines(section, nearest, choice.failure(), limits)
        return Pick(
            found=False,
            variant=nearest.variant,
            verified=nearest in choice.fresh.values(),
            summary=_text(lines),
            _section=now,
            _limits=limits,
        )
    shipping.checked(point)
    path = place(point)
    code = snippet.code(point, section.setting, path)
    if output:
        shipping.copy(point, path)
    lines += outcome.chosen_lines(section, point, choice.reason(), limits, measured)
    lines.append(f"File: {', '.join(map(str, [path, *(path.parent / name for name in point.file.companions)]))}")
    return Pick(
        found=True,
        variant=point.variant,
        verified=verify,
        file=path,
        code=code,
        summary=_text(lines),
        _section=now,
        _limits=limits,
    )


def _text(lines: Sequence[str]) -> str:
    return "\n".join(map(one_line, lines))
