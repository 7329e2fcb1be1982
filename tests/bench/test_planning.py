"""What is decided before a training: the plan, the time budget, and which candidates are worth it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import effbench
from effbench import budget, rehearsal, shortlist
from effbench.planning import Work
from effbench.shortlist import Known, Prospect
from effbench_devices.statistics import Estimate
from effbench_methods.once_for_all import OnceForAll
from effbench_methods.plain import Recipe
from tests.bench.support import bench


@pytest.mark.usefixtures("no_training")
def test_a_dry_run_prints_the_plan_and_leaves_nothing(tiny):
    result = bench("run", "--suite", "adaptive-depth", "--data", tiny["data"], "--epochs", 900, "--dry-run")

    rows = {line.split()[0]: line.split()[1:5] for line in result.stdout.splitlines()}
    assert result.exit_code == 0
    assert (rows["dense"], rows["depth"]) == (["900", "epoch(s)", "2", "file(s)"], ["900", "epoch(s)", "16", "file(s)"])
    assert "MB of disk" in result.stdout
    assert [path.name for path in tiny["data"].parent.iterdir()] == ["data"]


def test_a_candidate_that_cannot_be_made_is_refused_before_any_step_is_rehearsed(tiny, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(
        'candidates = [{ name = "a", method = "pruning", options = { granularity = "channels", sparsity = 0.99 } }]'
    )
    monkeypatch.setattr(rehearsal.Rehearsal, "_first_steps", lambda *_: pytest.fail("a rehearsal began"))
    result = bench("run", "--suite", "mine.toml", "--data", tiny["data"], "--dry-run")
    assert (result.exit_code, "would empty a layer" in result.stderr) == (2, True)


def test_the_forecast_counts_the_steps_of_the_real_data_and_leaves_out_what_is_made(tiny, monkeypatch):
    effbench.run("dense", **tiny)
    ticks = iter(range(10**6))
    monkeypatch.setattr(rehearsal, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))

    plan = effbench.run("adaptive-depth", dry_run=True, **tiny)
    longer = effbench.run("adaptive-depth", dry_run=True, epochs=100, **tiny)

    assert (plan.finished, [work.name for work in plan.work]) == (["dense"], ["depth"])
    assert longer.work[1].training_s == pytest.approx(100 * (144 // 64), abs=2)


def test_synthesis_is_forecast_apart_from_the_epochs(tiny, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text("""
        [[candidates]]
        name = "q"
        method = "quantization"
        after = "dense"
        options = { image_count = 8, synthesis_steps = 1000, updates_per_epoch = 30 }
    """)
    ticks = iter(range(10**6))
    monkeypatch.setattr(rehearsal, "time", type("Clock", (), {"perf_counter": lambda: next(ticks)}))
    monkeypatch.setattr(rehearsal.Rehearsal, "_image_s", 0)

    work = effbench.run("mine.toml", dry_run=True, epochs=2, **tiny).work[1]

    assert (work.training_s, work.other_s) == (60, pytest.approx(1000, abs=5))


@pytest.mark.parametrize("states_its_cost", [True, False])
def test_a_search_is_forecast_with_its_scores_and_a_table_for_each_condition(tiny, monkeypatch, states_its_cost):
    if not states_its_cost:
        monkeypatch.delattr(OnceForAll, "search_passes")
    monkeypatch.setattr(rehearsal.Rehearsal, "_training_s", lambda *_: (0, 0))
    monkeypatch.setattr(rehearsal.Rehearsal, "_other_s", lambda *_: 0)

    def search_s(image_s, **options):
        monkeypatch.setattr(rehearsal.Rehearsal, "_forward_s", lambda *_: image_s)
        return effbench.run("once-for-all", dry_run=True, **tiny | options).work[1].other_s

    assert search_s(0, batch=[1, 2]) == 2 * search_s(0) > 0
    assert search_s(1) > search_s(0) + 100


def test_repeats_that_are_added_to_a_finished_run_are_in_its_plan(tiny):
    effbench.run("dense", **tiny)
    once, twice = (effbench.run("dense", dry_run=True, repeats=count, **tiny) for count in (2, 3))
    assert 2 * once.work[0].disk_bytes == twice.work[0].disk_bytes > 0


def test_a_long_run_prints_its_plan_first(tiny, monkeypatch, capsys):
    monkeypatch.setattr(rehearsal, "_LONG_RUN_S", 0)
    effbench.run("dense", **tiny | {"quiet": False})
    shown = capsys.readouterr().err
    assert 0 <= shown.index("Expect about") < shown.index("Training dense")


@given(
    total_s=st.floats(600, 100_000),
    epoch_s=st.lists(st.floats(0.5, 30), min_size=4, max_size=4),
    training_error=st.floats(0.85, 1.15),
    other_error=st.floats(0.3, 3),
)
def test_a_budget_is_kept_although_the_forecasts_are_wrong(total_s, epoch_s, training_error, other_error):
    now_s, recipe, images = 0.0, Recipe(epochs=5), 50_000
    queue = [Work(name="", epochs=5, files=2, training_s=5 * each, other_s=10, disk_bytes=0) for each in epoch_s]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget.time, "monotonic", lambda: now_s)
        kept = budget.Budget(total_s, started_s=0)
        for stage, share in [(queue[:2], 0.4), (queue[2:3], 0.6), (queue[3:], 1)]:
            deadline_s = kept.deadline_s(share)
            for index, work in enumerate(stage):
                allowed = kept.allow(stage[index:], deadline_s, recipe, images, vital=False)
                if allowed.epochs is None:
                    continue
                epochs = allowed.epochs * allowed.epoch_share
                now_s += training_error * epochs * work.training_s / 5 + other_error * work.other_s
                kept.learn(work, other_error * work.other_s)

    assert now_s == pytest.approx(total_s, rel=0.1)


def test_a_short_budget_goes_to_the_first_candidates_and_always_to_the_reference():
    work, recipe = Work(name="", epochs=5, files=2, training_s=500, other_s=30, disk_bytes=0), Recipe(epochs=5)
    kept = budget.Budget(60)

    first = kept.allow([work] * 4, kept.spent_s + 50, recipe, 50_000, vital=False)

    assert (first.epochs, first.epoch_share) == (5, pytest.approx(20 / 500, rel=0.01))
    assert kept.allow([work], kept.spent_s + 20, recipe, 50_000, vital=False).epochs is None
    assert kept.allow([work], kept.spent_s + 20, recipe, 50_000, vital=True).epoch_share > 0


@pytest.mark.parametrize(("training_s", "share"), [(20, 1), (300, 0.15 * 200 / 300)])
def test_a_costly_search_does_not_starve_the_reference(training_s, share):
    reference = Work(name="", epochs=5, files=2, training_s=training_s, other_s=2, disk_bytes=0)
    search = Work(name="", epochs=5, files=2, training_s=80, other_s=70, disk_bytes=0)
    kept = budget.Budget(200)

    allowed = kept.allow([reference, search], kept.spent_s + 85, Recipe(epochs=5), 50_000, vital=True)

    assert (allowed.epochs, allowed.epoch_share) == (5, pytest.approx(share))


def test_time_is_left_for_a_small_candidate_behind_one_that_cannot_fit():
    small = Work(name="", epochs=5, files=2, training_s=100, other_s=10, disk_bytes=0)
    huge, orphan = replace(small, name="huge", other_s=5000), replace(small, needs=("huge",))
    kept = budget.Budget(300)

    first = kept.allow([small, huge, orphan, small], kept.spent_s + 120, Recipe(epochs=5), 50_000, vital=False)

    assert (first.epochs, first.epoch_share) == (5, pytest.approx(0.5, rel=0.01))


def times(speedup):
    return Estimate(speedup, speedup * 0.98, speedup * 1.02)


def known(network, speedup, val_top1_pct):
    return Known(
        network=network, method=network[0], precision="int8", speedup=times(speedup), val_top1_pct=val_top1_pct
    )


FILES = [known("d", 1, 90), known("a1", 1.5, 89.5), known("a2", 2, 88.6), known("a3", 3, 80), known("o1", 4, 87)]


def test_parents_are_each_methods_best_and_finalists_start_with_the_fastest_that_keeps_the_accuracy():
    assert shortlist.champions([FILES]) == ["d", "a2", "o1"]
    assert shortlist.finalists([FILES]) == ["a1", "d", "a2", "o1"]
    assert shortlist.finalists([FILES, [FILES[0], known("a2", 9, 89.5)]])[:2] == ["a1", "a2"]


@pytest.mark.parametrize(
    ("parent", "speedup", "reason"),
    [(2, 2.02, "not clearly faster than a2"), (2, 2.5, None), (3, 3.5, "o1 is as fast"), (3, 4.5, None)],
)
def test_only_what_can_reach_the_front_is_worth_training(parent, speedup, reason):
    doubt = shortlist.why_hopeless(Prospect(FILES[parent], times(speedup)), FILES)
    assert reason in doubt if reason else doubt is None


def test_of_equally_fast_prospects_the_best_parents_is_kept_and_the_rest_span_the_range():
    speedups = {"twin": (3, 5.1), "best": (0, 5), "slow": (1, 2), "middle": (1, 3), "fast": (3, 9)}
    prospects = {name: Prospect(FILES[parent], times(speedup)) for name, (parent, speedup) in speedups.items()}

    assert shortlist.spread(prospects, 9) == ["slow", "middle", "best", "fast"]
    assert shortlist.spread(prospects, 2) == ["slow", "fast"]
    assert shortlist.spread({}, 2) == []
