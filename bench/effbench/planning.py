"""What a run is about to do, and the time and disk that it should take."""

from dataclasses import dataclass, field

from effbench.wording import duration


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """The forecast for one candidate."""

    name: str
    epochs: int  # 0 where nothing is trained.
    files: int
    training_s: float
    other_s: float  # What fewer epochs would not shorten: synthesis, a search, exporting and measuring.
    disk_bytes: int
    needs: tuple[str, ...] = ()  # The candidates that it builds on or learns from.

    @property
    def time_s(self) -> float:
        return self.training_s + self.other_s


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    title: str
    work: list[Work]
    finished: list[str] = field(default_factory=list)  # Candidates that the folder already holds.
    notes: list[str] = field(default_factory=list)
    image_bytes: int = 0  # Still to be decoded into the cache.
    budget_s: float | None = None

    @property
    def time_s(self) -> float:
        return self.budget_s or sum(work.time_s for work in self.work)

    @property
    def disk_bytes(self) -> int:
        return self.image_bytes + sum(work.disk_bytes for work in self.work)

    def __str__(self) -> str:
        width = max((len(work.name) for work in self.work), default=0)
        rows = [
            f"  {work.name:{width}}  {work.epochs:4} epoch(s)  {work.files:4} file(s)  {duration(work.time_s):>9}"
            for work in self.work
        ]
        rows += [f"  Already made: {', '.join(self.finished)}."] if self.finished else []
        rows += [f"  {note}" for note in self.notes]
        if self.budget_s:
            rows.append(
                f"As listed, that takes {duration(sum(work.time_s for work in self.work))}. The epochs will be scaled "
                "to the time budget, and a candidate that still finds no room is left out."
            )
        total = f"Expect about {duration(self.time_s)} and {self.disk_bytes / 1e6:,.0f} MB of disk."
        return "\n".join([f"Plan for {self.title}", *rows, total])
