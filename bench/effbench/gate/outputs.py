"""A verdict for the terminal, and as Markdown, JUnit XML and JSON. In each, names that come from users stay text."""

import math
import re
from collections import Counter, defaultdict
from xml.etree import ElementTree

import msgspec

from effbench.gate.findings import Comparison, Finding, Verdict
from effbench.wording import counted, number, one_line

JSON_FORMAT_VERSION = 1

# Each metric's name, number format and unit.
_METRICS = {
    "speedup": ("speed-up", ".3f", "x"),
    "accuracy_drop_pct": ("accuracy drop", ".2f", " points"),
    "energy_ratio": ("energy", ".3f", "x"),
    "p99_ms": ("p99", "#.3g", " ms"),
    "size_bytes": ("size", ",.0f", " bytes"),
}
_LISTED_NAMES = 3
_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def text(verdict: Verdict) -> str:
    """No line starts with a user's text, since CI systems read commands there."""
    lines = []
    for comparison in verdict.comparisons:
        lines.append(f"On {comparison.place}, against {comparison.against}")
        lines += [f"  timed: {line}" for line in _readings(comparison)]
        lines += [f"  {finding.outcome}: {finding.name}: {_sentence(finding)}" for finding in comparison.findings]
        lines += [f"  - {note}" for note in _notes(comparison)]
    return "\n".join(map(one_line, [*lines, _headline(verdict)]))


def markdown(verdict: Verdict) -> str:
    lines = [f"### effbench check: {verdict.outcome}", "", _tally(verdict)]
    for comparison in verdict.comparisons:
        lines += ["", f"On {_code(comparison.place)}, against {_code(comparison.against)}:"]
        if comparison.findings:
            lines += ["", "| Outcome | File | Measured (95% interval) | Limit |", "|---|---|---|---|"]
        for finding in comparison.findings:
            outcome = finding.outcome if finding.outcome == "passed" else f"**{finding.outcome}**"
            name = _code(finding.name).replace("|", r"\|")
            lines.append(f"| {outcome} | {name} | {_measured(finding)} | {_limit(finding)} |")
        if notes := [*_readings(comparison), *_notes(comparison)]:
            lines += ["", *(f"- {_code(note)}" for note in notes)]
    return "\n".join(lines) + "\n"


def junit(verdict: Verdict) -> str:
    """A test case for each finding. One that is neither passed nor failed is skipped, or an error if not measured."""
    tags = {"failed": "failure", "not measured": "error", "inconclusive": "skipped", "cannot compare": "skipped"}
    root = ElementTree.Element("testsuites", name="effbench check")
    for comparison in verdict.comparisons:
        suite = ElementTree.SubElement(root, "testsuite", name=one_line(comparison.place))
        for finding in comparison.findings:
            name = one_line(f"{finding.name}: {_METRICS[finding.limit.metric][0]}")
            case = ElementTree.SubElement(suite, "testcase", classname=one_line(comparison.place), name=name)
            message = one_line(f"{finding.outcome}: {_sentence(finding)}. {finding.detail}").strip()
            if tag := tags.get(verdict.settle(finding.outcome)) or tags.get(finding.outcome):
                ElementTree.SubElement(case, tag, message=message).text = message
            else:
                ElementTree.SubElement(case, "system-out").text = message
    for element in (root, *root):
        for count, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            element.set(count, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    document = _NOT_IN_XML.sub(" ", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{document}\n'


def json(verdict: Verdict) -> str:
    outcomes = {"outcome": verdict.outcome, "measured_outcome": verdict.measured_outcome}
    content = {"format_version": JSON_FORMAT_VERSION, **outcomes, **msgspec.to_builtins(verdict)}
    return msgspec.json.format(msgspec.json.encode(content)).decode() + "\n"


def _headline(verdict: Verdict) -> str:
    return f"Saved {verdict.saved}." if verdict.saved else f"{verdict.outcome.capitalize()}. {_tally(verdict)}"


def _tally(verdict: Verdict) -> str:
    if verdict.saved:
        return "The baseline was saved."
    counts = Counter(finding.outcome for finding in verdict.findings)
    parts = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    decided = f", which --on-inconclusive {verdict.on_inconclusive} decides" * (
        verdict.outcome != verdict.measured_outcome
    )
    return f"{counted(len(verdict.findings), 'limit')}: {parts}{decided}."


def _readings(comparison: Comparison) -> list[str]:
    lines = []
    for reading in comparison.readings:
        if latency := reading.latency_ms:
            parts = [f"{number(latency.value)} ms ({number(latency.low)} to {number(latency.high)})"]
            if reading.speedup:
                parts.append(f"{reading.speedup.value:.2f}x over {reading.workers} samples")
            if reading.energy_mj:
                parts.append(f"{number(reading.energy_mj)} mJ")
            lines.append(f"{reading.name}: {', '.join(parts)}")
    return lines


def _notes(comparison: Comparison) -> list[str]:
    """Each detail once, with the files that it is about."""
    about: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in comparison.findings:
        about[finding.detail][finding.name] = None
    notes = [
        f"{', '.join(names) if len(names) <= _LISTED_NAMES else counted(len(names), 'file')}: {detail}"
        for detail, names in about.items()
        if detail
    ]
    return [*notes, *(f"Warning: {warning}" for warning in comparison.warnings)]


def _sentence(finding: Finding) -> str:
    return f"{_measured(finding)}, needs {_limit(finding)}"


def _measured(finding: Finding) -> str:
    name, style, unit = _METRICS[finding.limit.metric]
    if (estimate := finding.estimate) is None:
        return f"{name} unknown"
    low, high = (number(end, style) if end < math.inf else "unknown" for end in (estimate.low, estimate.high))
    interval = f" ({low} to {high})" if estimate.low < estimate.high else ""
    return f"{name} {number(estimate.value, style)}{unit}{interval}"


def _limit(finding: Finding) -> str:
    return f"{finding.limit.bound} {finding.limit.value:,.12g}{_METRICS[finding.limit.metric][2]}"


def _code(words: str) -> str:
    """A code span, since a backslash would not stop a pull request from making a link or a mention."""
    fence = "`" * (1 + max(map(len, re.findall("`+", words)), default=0))
    return f"{fence} {one_line(words)} {fence}"
