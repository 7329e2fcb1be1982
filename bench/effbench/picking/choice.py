"""The choice among one condition's variants, which new measurements can overturn."""

from collections.abc import Callable

from effbench.errors import InputError
from effbench.picking.limits import PREFERENCES, Limit, order
from effbench.picking.outcome import misses
from effbench.points import Point
from effbench.results import Section
from effbench.verdict import ALLOWED_DROP_POINTS, eligible, recommended
from effbench.wording import counted

_MAX_TRIES = 5


class Choice:
    def __init__(self, section: Section, limits: list[Limit], prefer: str | None) -> None:
        self.fresh: dict[Point, Point] = {}  # The points that were measured again, and what they became.
        self._section, self._limits, self._reference = section, limits, section.points[0]
        for quantity in (limit.quantity for limit in limits):
            if all(quantity.cautious(point) is None for point in section.points):
                raise InputError(f"The run has no {quantity.name} to hold to {quantity.option}. {quantity.absent}")
        if prefer and all(PREFERENCES[prefer][1](point) is None for point in section.points):
            raise InputError(f"The run did not measure {prefer}. Choose another --prefer.")
        has_floor = any(limit.quantity.is_floor for limit in limits)
        is_scored = any(point.accuracy for point in section.points)
        self._prefer = prefer or ("accuracy" if is_scored and len(limits) > has_floor else "latency")
        # The cheapest of all may be one that has learnt nothing, so without a floor the verdict's applies.
        self._keeps_accuracy = is_scored and self._prefer != "accuracy" and not has_floor
        scored = [point for point in section.points if point.accuracy or not is_scored]
        self._rivals = (eligible(section) or [self._reference]) if self._keeps_accuracy else scored
        self._follows_verdict = not limits and self._prefer == "latency"

    def fitting(self) -> list[Point]:
        """By the run's figures, less those that a new measurement has judged."""
        return [point for point in self._rivals if point not in self.fresh and self._fits(point)]

    def best(self, drift: float = 1) -> Point | None:
        """`drift` is how many times as long the reference takes now. Those that would fit even so come first."""
        if self._follows_verdict:
            return recommended(self._section)
        fitting = self.fitting()
        likely = [point for point in fitting if self._fits(point.slowed(drift))] if drift > 1 else fitting
        return min(likely or fitting, key=order(self._prefer), default=None)

    def verified(self, measure: Callable[[Point, Point], tuple[Point, Point]]) -> tuple[Point | None, list[str]]:
        """The best that still fits when measured again, and a line for each that did not."""
        lines: list[str] = []
        drift = 1.0
        while len(lines) < _MAX_TRIES and (point := self.best(drift)):
            self.fresh[point], reference = measure(point, self._reference)
            if self._fits(self.fresh[point]):
                return self.fresh[point], lines
            lines.append(f"Passed over {point.variant}. Measured again, {misses(self.fresh[point], self._limits)}.")
            drift = reference.latency_ms.value / self._reference.latency_ms.value
        return None, lines

    def nearest(self) -> Point:
        """Of those that do not fit, the one that is least beyond the limits."""
        missing = [now for point in self._rivals if not self._fits(now := self.fresh.get(point, point))]
        return min(missing, key=lambda point: sum(limit.excess(point) for limit in self._limits))

    def reason(self) -> str:
        count, best = len(self.fitting()) + bool(self.fresh), PREFERENCES[self._prefer][0]
        if self._follows_verdict:
            best += ", unless a plainer one is as fast,"
        among = f"the {best} of the {counted(count, 'variant')}" if count > 1 else "the only variant"
        bounds = ["the limits"] * bool(self._limits) + self._kept_accuracy()
        return f"{among} within {' and '.join(bounds)}" if bounds else among

    def failure(self) -> str:
        if untried := len(self.fitting()):
            return f"Nothing that was measured again fits, and {untried:,} more were not tried. Is the device busy?"
        return f"Of {' within '.join([counted(len(self._rivals), 'variant'), *self._kept_accuracy()])}, none fits."

    def _kept_accuracy(self) -> list[str]:
        return [f"{ALLOWED_DROP_POINTS:g} point of {self._reference.variant}"] * self._keeps_accuracy

    def _fits(self, point: Point) -> bool:
        return not any(limit.excess(point) for limit in self._limits)
