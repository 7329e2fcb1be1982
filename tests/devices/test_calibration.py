import numpy as np
import pytest

from effbench_devices.calibration import calibrated, without_drift


def simulated(seed=0):
    """Blocks that pay, alone, for a call and for their input, and cost a tenth more inside a network."""
    rng = np.random.default_rng(seed)
    true, inputs = rng.uniform(0.05, 0.6, 60), rng.uniform(1e3, 1e5, 60)
    keys = [str(index) for index in range(60)]
    networks = {f"net{n}": list(rng.choice(keys, rng.integers(5, 25))) for n in range(50)}
    alone = dict(zip(keys, true / 1.1 + 0.03 + 1e-6 * inputs, strict=True))
    measured = {name: 0.4 + sum(true[int(key)] for key in chain) for name, chain in networks.items()}
    return alone, dict(zip(keys, inputs[:, None], strict=True)), networks, measured


def test_what_a_block_pays_only_when_alone_is_taken_out():
    alone, traits, networks, measured = simulated()
    costs = calibrated(alone, traits, networks, measured)
    plain_errors = [abs(sum(map(alone.get, networks[check.name])) / check.measured - 1) for check in costs.checks]

    assert costs.margin < 0.01 < 0.05 < max(plain_errors)
    assert costs.offset == pytest.approx(0.4, abs=0.1)
    assert [check.predicted for check in costs.checks] == pytest.approx(
        [costs.predict(networks[check.name]) for check in costs.checks]
    )


def test_the_networks_that_check_a_table_have_no_part_in_it():
    alone, traits, networks, measured = simulated()
    costs = calibrated(alone, traits, networks, measured)
    spoiled = calibrated(alone, traits, networks, measured | {check.name: 2 * check.measured for check in costs.checks})

    assert len(costs.checks) == 15
    assert spoiled.blocks == costs.blocks
    assert spoiled.margin == pytest.approx(0.5, abs=0.02)


def test_no_cost_is_negative_however_wild_the_measurements():
    alone, traits, networks, measured = simulated()
    costs = calibrated(alone, traits, networks, {name: 1e-3 * len(networks[name]) ** 3 for name in measured})
    assert min(costs.blocks.values()) > 0 <= costs.offset


def test_slow_workers_and_slow_rounds_leave_the_files_proportions_alone():
    rng = np.random.default_rng(0)
    true, workers = rng.uniform(1, 10, 40), []
    for _ in range(3):
        for names in rng.permutation(40).reshape(4, 10):
            workers.append((names.tolist(), np.outer(true[names], rng.uniform(1, 1.3, 3)) * rng.uniform(1, 2)))
    ratios = [time / true[name] for name, time in without_drift(workers).items()]
    assert ratios == pytest.approx([ratios[0]] * 40, rel=1e-3)
    assert 1 < ratios[0] < 2.6
