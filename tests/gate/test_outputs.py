import json
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from effbench.gate import outputs
from effbench.gate.findings import Comparison, Finding, Limit, Verdict
from effbench_devices.statistics import Estimate
from tests.bench.support import bench


def verdict_of(*outcomes, name="new", policy=None):
    limit, estimate = Limit("speedup", "at least", 1.5), Estimate(1.2, 1.1, 1.3)
    findings = [Finding(name=name, limit=limit, outcome=each, estimate=estimate, detail=name) for each in outcomes]
    return Verdict(comparisons=[Comparison(place=name, against=name, findings=findings)], on_inconclusive=policy)


def test_a_failed_check_still_writes_every_report(runner, tmp_path):
    pair = [runner.file("new.onnx", 20), "--against", runner.file("old.onnx", 10), "--max-size", "1MB"]

    result = bench("check", *pair, "--markdown", "out/a.md", "--junit", "out/a.xml", "--json", "out/a.json")

    document, suites = json.loads((tmp_path / "out/a.json").read_text()), ElementTree.parse("out/a.xml").getroot()
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "Failed. 2 limits: 1 failed, 1 passed.")
    assert (document["format_version"], document["outcome"]) == (1, "failed")
    assert document["comparisons"][0]["findings"][0]["estimate"]["value"] == pytest.approx(0.5)
    assert set(document["comparisons"][0]["readings"][1]["samples_ms"]) == {20}
    assert (suites.get("tests"), suites.get("failures")) == ("2", "1")
    assert "| **failed** | ` new.onnx ` | speed-up 0.500x" in (tmp_path / "out/a.md").read_text()


@pytest.mark.parametrize(
    ("policy", "tags"),
    [
        (None, "system-out failure skipped skipped error"),
        ("pass", "system-out failure skipped skipped error"),
        ("fail", "system-out failure failure failure failure"),
    ],
)
def test_junit_shows_as_passed_only_what_was_measured_to_pass(policy, tags):
    verdict = verdict_of("passed", "failed", "inconclusive", "cannot compare", "not measured", policy=policy)
    assert [case[0].tag for case in ElementTree.fromstring(outputs.junit(verdict)).iter("testcase")] == tags.split()


@given(st.text(st.sampled_from("`|\\<>[]()*_#&@!:a \n\r\x1b\x85\uffff\"'"), min_size=1))
@example("::error::no")
@example("<img src=x> [link](x) @team\n::error::no \\| ``")
def test_names_stay_text(name):
    verdict = verdict_of("failed", name=name)

    blocks = MarkdownIt().enable("table").parse(outputs.markdown(verdict))
    plain = MarkdownIt().enable("table").parse(outputs.markdown(verdict_of("failed")))

    def shape(tokens):
        return [(token.type, [child.type for child in token.children or []]) for token in tokens]

    assert shape(blocks) == shape(plain)
    assert len(list(ElementTree.fromstring(outputs.junit(verdict).encode()).iter())) == 4
    assert json.loads(outputs.json(verdict))["comparisons"][0]["findings"][0]["name"] == name
    assert len(outputs.text(verdict).splitlines()) == 4
    assert "\x1b" not in outputs.text(verdict)
    assert not any(line.lstrip().startswith("::") for line in outputs.text(verdict).splitlines())
