"""`bench check`: the gate that guards a speed-up in CI."""

from effbench.gate.checking import check
from effbench.gate.findings import Verdict

__all__ = ["Verdict", "check"]
