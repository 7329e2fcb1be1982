"""Suite files: grids, the options of a run, and the built-in ones."""

import subprocess
import sys

import pytest

import effbench
from effbench import suites
from effbench.errors import InputError
from effbench.fitting import method_of
from effbench.suites import files
from effbench_methods.interface import Method
from tests.bench.support import bench, read_rows, small_fashion


@pytest.fixture
def resolved(tmp_path):
    def resolve(text, effort="quick", **overrides):
        (tmp_path / "mine.toml").write_text(text)
        return {c.name: c for c in suites.resolve(tmp_path / "mine.toml", effort, overrides).candidates}

    return resolve


@pytest.mark.parametrize("name", files.names())
@pytest.mark.parametrize("effort", suites.EFFORTS)
def test_every_built_in_suite_has_valid_options_at_every_effort(name, effort):
    suite = suites.resolve(name, effort, {}, facts={"channel_multiple": 16, "widest_weight_bits": 8})
    candidates = [*suite.candidates, *(step for stage in suite.stages for step in stage.steps)]
    assert all(isinstance(method_of(candidate), Method) for candidate in candidates)


@pytest.mark.parametrize("name", [name for name in files.names() if name.startswith("paper-")])
def test_a_papers_suite_fixes_its_experiment_and_its_figures_name_its_candidates(name):
    options = suites.run_options(name)
    suite = suites.resolve(name, options["effort"], {})
    ours = [figure.variant for figure in suite.published if figure.variant]

    assert {"data", "model"} <= options.keys()
    assert ours
    assert all(any(variant.startswith(candidate.name) for candidate in suite.candidates) for variant in ours)


@pytest.mark.parametrize(
    ("name", "effort", "is_taught"),
    [("once-for-all", "quick", True), ("all", "quick", True), ("paper-once-for-all", "paper", False)],
)
def test_the_reference_teaches_a_supernet_except_in_the_papers_recipe(name, effort, is_taught):
    reference, *others = suites.resolve(name, effort, {}).candidates
    assert {c.teacher == reference for c in others if c.method == "once-for-all"} == {is_taught}


def test_lists_make_a_grid_unless_the_setting_takes_a_list(resolved):
    found = resolved("""
        [[candidates]]
        name = "d"
        method = "adaptive-depth"
        options = { temperature = [1, 2], feature_stages = [2, 3] }
        training = { peak_rate = [0.1, 0.2], drops = [0.5, 0.75] }
    """)

    assert list(found)[1:] == [f"d-peak_rate-{rate}-temperature-{t}" for rate in (0.1, 0.2) for t in (1, 2)]
    last = found["d-peak_rate-0.2-temperature-2"]
    assert (last.recipe.peak_rate, last.recipe.drops) == (0.2, (0.5, 0.75))
    assert last.options == {"temperature": 2, "feature_stages": [2, 3]}


@pytest.mark.parametrize("effort", suites.EFFORTS)
def test_an_option_within_a_table_survives_the_efforts_own_table(resolved, effort):
    usual = resolved('extends = "once-for-all"', effort)["ofa"].options.get("search", {})
    more = resolved('extends = "once-for-all"\noptions.once-for-all.search.subnets = ["medium"]', effort)
    assert more["ofa"].options["search"] == usual | {"subnets": ["medium"]}


def test_a_list_of_lists_is_a_grid_too(resolved):
    found = resolved('[[candidates]]\nname = "d"\nmethod = "dense"\ntraining = { drops = [[0.5], [0.5, 0.75]] }')
    assert [candidate.recipe.drops for candidate in found.values()] == [(), (0.5,), (0.5, 0.75)]


def test_a_chain_keeps_to_one_point_of_the_suites_grid_and_crosses_its_parents_own(resolved):
    found = resolved("""
        training = { seed = [1, 2] }
        candidates = [
          { name = "a", method = "dense", training = { peak_rate = [0.1, 0.2] } },
          { name = "b", method = "polish", after = "a", training = { peak_rate = [0.1, 0.3] } },
        ]
    """)
    children = [candidate for candidate in found.values() if candidate.method == "polish"]

    assert list(found)[:2] == ["dense", "dense-seed-2"]
    assert sorted(
        (c.recipe.seed, c.after.recipe.seed, c.after.recipe.peak_rate, c.recipe.peak_rate) for c in children
    ) == [(seed, seed, first, second) for seed in (1, 2) for first in (0.1, 0.2) for second in (0.1, 0.3)]


def test_a_childs_own_grid_crosses_the_suites(resolved):
    found = resolved("""
        training = { peak_rate = [0.1, 0.3] }
        candidates = [{ name = "b", method = "polish", after = "dense", training = { peak_rate = [0.01, 0.03] } }]
    """)
    assert len(found) == 2 + 4


def test_no_weights_is_no_path(tmp_path):
    (tmp_path / "mine.toml").write_text('weights = "none"')
    assert suites.run_options(tmp_path / "mine.toml") == {"weights": "none"}


def test_an_option_of_the_command_takes_the_place_of_a_grid(resolved):
    assert list(resolved("training = { epochs = [1, 2] }", epochs=3)) == ["dense"]


def test_a_suite_can_extend_a_built_in_one(resolved):
    found = resolved('extends = "pruning"\n[efforts.quick.training]\nbatch_size = 32')
    assert (found["feedback-90"].recipe.batch_size, found["feedback-90"].recipe.epochs) == (32, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training = { peak_rate = [] }", "one or more values, each once"),
        ("training = { peak_rate = [0.1, 0.1] }", "one or more values, each once"),
        (f"training = {{ seed = {list(range(40))}, epochs = {list(range(1, 40))} }}", "over 1,000 points"),
        ("training = { peak_rat = [0.1, 0.2] }", "Did you mean 'peak_rate'"),
        ('candidates = [{ name = "dense-int8", method = "dense" }]', "Rename it"),
        ('modle = "resnet20"', "Did you mean 'model'"),
        ('extends = "prunning"', "which is not one of: adaptive-depth"),
        ('model = "os:getcwd"', "can run code"),
        ('meter = "command:true"', "can run code"),
        ('device = ["cpu", "other.TOML"]', "can run code"),
        ('host = "me@board"', "unknown key 'host'"),
        ('[[stages]]\nparents = "best"\ncandidates = []', "Choose from: each-method, finalists, reference"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        effbench.run("mine.toml")


def test_a_file_sets_the_runs_options_from_its_own_folder_and_the_command_wins(tmp_path):
    small_fashion(tmp_path / "project" / "images")
    (tmp_path / "project" / "mine.toml").write_text("""
        data = "images"
        out = "run"
        effort = "smoke"
        batch = [2, 3]
        resolution = 16
    """)

    result = bench("run", "--suite", "project/mine.toml", "--batch", 4)

    assert "on images at 16 x 16 (effort smoke" in result.stdout
    assert {row["batch"] for row in read_rows(tmp_path / "project" / "run")} == {"4"}


def test_a_grid_of_options_is_resolved_again_without_importing_torch(resolved, tmp_path):
    text = """candidates = [
      { name = "a", method = "adaptive-depth", options = { temperature = [1, 2], variants = ["TTT"] } },
    ]"""
    names = list(resolved(text))
    (tmp_path / "again.toml").write_text(text)
    code = """if True:
        import sys
        from effbench import suites
        print(*(c.name for c in suites.resolve("again.toml", "quick", {}).candidates), "torch" in sys.modules)"""

    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout

    assert printed.split() == [*names, "False"] == ["dense", "a-temperature-1", "a-temperature-2", "False"]
