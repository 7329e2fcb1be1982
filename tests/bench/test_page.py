"""report.html in a real browser. Opening it also fails on any error, dialog or request."""

import json
import shlex
import shutil

import numpy as np
import pytest

import effbench
from effbench.records import Failure, Published
from tests.bench import browser
from tests.bench.browser import opened, settled
from tests.bench.invented import Variant, crowd, dense, write_run
from tests.bench.support import bench

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium")

DRAWN = "[...document.getElementById('front').data].filter((trace) => trace.text).flatMap((trace) => trace.%s)"
HOSTILE = "</script><img src=x onerror=alert(1)><b>%{x}</b><a href='x'>&amp;</a><!--$(id)"


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as running:
        yield running


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A hundred variants on two devices, in a folder that was moved after its report was drawn."""
    quoted = Published(name="A rival", source="table 2", top1_pct=99, macs=1_000_000)
    folder = tmp_path_factory.mktemp("page")
    effbench.report(write_run(folder / "run", crowd(100, with_energy=True), ["cpu", "my board"], published=[quoted]))
    return shutil.move(folder / "run", folder / "it's moved")


def column(page, index):
    return page.locator(f"section:visible .variants tbody td:nth-child({index})").all_text_contents()


def test_the_sliders_show_a_command_that_picks_what_the_page_says(chromium, run):
    rng, outcomes = np.random.default_rng(0), set()
    # How far along each slider is, with accuracy last. Under 0 leaves it alone.
    trials = [[-1] * 6, [-1] * 5 + [0.5], [0] * 5 + [1], *np.where(np.eye(5, 6), 0.1, -1).tolist()]
    trials += rng.uniform([0.3] * 5 + [0], [1] * 5 + [0.5], (5, 6)).tolist()
    with opened(chromium, run) as page:
        for trial, shares in enumerate(trials):
            page.evaluate(
                """([device, shares]) => {
                    document.getElementById("condition").selectedIndex = device;
                    document.getElementById("clear").click();
                    document.querySelectorAll("input[type=range]").forEach((slider, index) => {
                        if (shares[index] < 0) return;
                        slider.value = Math.round(shares[index] * slider.max);
                        slider.dispatchEvent(new Event("input"));
                    });
                }""",
                [trial % 2, shares],
            )
            found = json.loads(bench(*shlex.split(page.inner_text("#command"))[1:], "--no-verify", "--json").stdout)
            named = page.locator("#outcome b").all_text_contents()
            assert named == [found["variant"]] * found["found"]
            outcomes.add(tuple(named))
    assert () in outcomes
    assert len(outcomes) > 4


def test_the_front_follows_the_cost_the_method_and_the_device_and_the_table_sorts(chromium, run):
    table = effbench.load(run).table
    board = table[table.device == "my board"]
    with opened(chromium, run) as page:
        page.select_option("#condition", index=1)
        page.click("#methods button:text-is('pruning')")
        page.click("#axes button:text-is('Energy')")
        settled(page)
        assert sorted(page.evaluate(DRAWN % "x")) == sorted(board[board.method != "pruning"].energy_mj)
        assert not set(column(page, 1)) & set(board[board.method == "pruning"].variant)

        page.click("#methods button:text-is('pruning')")
        page.click("#axes button:text-is('MACs')")
        settled(page)
        assert "99%, as published, not measured here" in page.evaluate(DRAWN % "text")[-1]
        assert max(page.evaluate("document.getElementById('front').data[1].y")) < 99  # The front's line.

        for _ in range(2):
            page.click("section:visible .variants th button:text-is('Top-1 %')")
        page.click("section:visible .variants .more")
        assert [float(text.split()[0]) for text in column(page, 2)] == pytest.approx(sorted(board.top1_pct)[::-1])

        page.locator("#fronts").scroll_into_view_if_needed()
        page.wait_for_selector("#fronts .legendtext:has-text('my board')")


def test_it_fits_a_phone_follows_dark_mode_and_reads_without_scripts(chromium, run):
    with opened(chromium, run, color_scheme="dark", **browser.PHONE) as page:
        page.locator("#fronts").scroll_into_view_if_needed()
        page.wait_for_selector("#fronts .point")
        assert page.evaluate("document.documentElement.scrollWidth") == browser.PHONE["viewport"]["width"]
        for element, style in [("body", "backgroundColor"), ("#front .main-svg", "backgroundColor")]:
            assert page.evaluate(f"getComputedStyle(document.querySelector('{element}')).{style}") == "rgb(20, 23, 27)"
    with opened(chromium, run, java_script_enabled=False) as page:
        assert all(page.locator(part).first.is_visible() for part in (".verdict", ".still", ".variants td"))
        assert not page.is_visible("#limits")


def test_users_names_stay_text_in_the_tables_the_plots_and_the_command(chromium, tmp_path):
    variants = [dense(macs=2), Variant(HOSTILE, 1, validation_pct=90, method=HOSTILE, macs=1, lost_class=0)]
    more = {"title": HOSTILE, "notes": [HOSTILE], "failures": [Failure(HOSTILE, HOSTILE, HOSTILE)]}
    quoted = Published(name=HOSTILE, source=HOSTILE, top1_pct=90, macs=3)
    run = write_run(
        tmp_path / "run", variants, [HOSTILE, "cpu"], names=[HOSTILE, *"abcdefghi"], published=[quoted], **more
    )
    effbench.report(run)

    with opened(chromium, run) as page:
        mark = page.locator("#front .point").first
        mark.scroll_into_view_if_needed()
        mark.hover(force=True)
        assert HOSTILE in page.wait_for_selector("#front .hovertext").text_content()
        page.locator("#fronts").scroll_into_view_if_needed()
        assert page.wait_for_selector("#fronts .legendtext").text_content().startswith(HOSTILE)
        for part in (
            "h1",
            ".lead",
            ".notes li",
            ".variants td",
            ".recall td",
            "#outcome b",
            "#methods button >> nth=1",
        ):
            assert HOSTILE in page.locator(part).first.text_content()
        assert shlex.split(page.inner_text("#command"))[3:5] == ["--device", HOSTILE]
        assert page.locator("img:not([src^='data:']), svg a, td *").count() == 0
