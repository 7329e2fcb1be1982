"""Once-for-All against the official code and against careful measurements.

python -m tests.benchmarks.once_for_all search | scoring | equivalence     with the `ofa` package importable
python -m tests.benchmarks.once_for_all export FOLDER        100 subnets, as files that would ship
python -m tests.benchmarks.once_for_all table FOLDER         a new table against those
python -m tests.benchmarks.once_for_all suite
"""

import json
import random
import subprocess
import sys
import time
import types
from functools import partial
from pathlib import Path

import numpy as np

from effbench.searching.inputs import read_sources
from effbench_devices import device, statistics, tables
from effbench_devices.calibration import without_drift
from effbench_devices.files import HashedFile
from effbench_devices.station import Condition, connect
from effbench_methods.once_for_all import spaces
from effbench_methods.once_for_all.evolution import evolve
from tests.benchmarks.support import BENCH, command_s, public_data, scratch

SPACE = "mobilenetv3-w1.2"
BUDGETS_MS = (15, 20, 25, 33, 50)
MOBILE = {"ks_list": [3, 5, 7], "expand_ratio_list": [3, 4, 6], "depth_list": [2, 3, 4]}
UNSEEN = 100
CAREFUL_PASSES = 8


def timed(work):
    started_s = time.perf_counter()
    return work(), time.perf_counter() - started_s


def official_tutorial():
    """It downloads whatever it is not given, and its YAML call is from before PyYAML 6."""
    import yaml

    sys.modules["gdown"] = types.ModuleType("gdown")
    import ofa.utils

    def refuse(url, *_, **__):
        raise RuntimeError(f"The benchmark must not download {url}.")

    ofa.utils.download_url = refuse
    import ofa.tutorial

    ofa.tutorial.latency_table.yaml = types.SimpleNamespace(load=yaml.safe_load)
    return ofa.tutorial


def search():
    released = public_data() / "once-for-all"
    weights = released / "acc_predictor.safetensors"
    sources = read_sources(SPACE, weights, released, False, None, None, None)
    arguments = sources.space, sources.models.predictor, [sources.costs["latency_ms"]]
    runs = [timed(partial(evolve, *arguments, seed=seed)) for seed in range(10)]
    worst_pct = np.min([[front.within([ms]).top1_pct.max() for ms in BUDGETS_MS] for front, _ in runs], axis=0)
    with scratch() as folder:
        whole_s = command_s("search", "--space", SPACE, "--table", released, "--predictor", weights, "--out", folder)
    print(f"effbench: {len(runs[0][0])} subnets in {np.median([s for _, s in runs]):.2f} s, {whole_s:.2f} s in all")

    from safetensors.torch import load_file

    tutorial = official_tutorial()
    predictor, table = tutorial.AccuracyPredictor(pretrained=False, device="cpu"), tutorial.LatencyTable(resolutions=())
    predictor.model.load_state_dict(load_file(weights))
    for side in sources.space.resolutions:
        table.latency_tables[side] = tutorial.latency_table.LatencyEstimator(url=f"{released}/{side}_lookup_table.yaml")
    for budget_ms, ours_pct in zip(BUDGETS_MS, worst_pct, strict=True):
        random.seed(0), np.random.seed(0)
        (_, best), time_s = timed(tutorial.EvolutionFinder("note10", budget_ms, table, predictor).run_evolution_search)
        print(f"{budget_ms} ms: official {100 * best[0]:.2f}% in {time_s:.1f} s; our worst of 10 seeds {ours_pct:.2f}%")


def scoring(side=160, calibration=200, validation=400, subnets=3):
    """The official code is given decoded and resized batches, so its data loader does not count against it."""
    import torch

    from effbench_methods.once_for_all.scoring import Calibrator, Scorer
    from effbench_methods.once_for_all.supernet import Supernet
    from effbench_methods.plain import ImageSpec, Recipe
    from effbench_methods.training.batches import Batches
    from effbench_methods.training.hardware import Hardware
    from effbench_methods.training.loop import Trainer

    official_tutorial()
    from ofa.imagenet_classification.elastic_nn.modules.dynamic_op import DynamicSeparableConv2d
    from ofa.imagenet_classification.elastic_nn.networks import OFAMobileNetV3
    from ofa.imagenet_classification.elastic_nn.utils import set_running_statistics

    DynamicSeparableConv2d.KERNEL_TRANSFORM_MODE = 1
    theirs = OFAMobileNetV3(width_mult=1.2, **MOBILE)
    ours = Supernet(SPACE, 3, 1000)
    ours.load_state_dict(ours.own_names(theirs.state_dict()))
    images = np.random.default_rng(0).integers(256, size=(validation, side, side, 3), dtype=np.uint8)
    labels, recipe = np.zeros(validation, np.int64), Recipe(epochs=0, batch_size=100)
    spec = ImageSpec(channels=3, height=side, width=side, classes=("",) * 1000, mean=(0.5,), std=(0.25,))
    batches = Batches(images, labels, spec, recipe, torch.device("cpu"))
    space = ours.space((side, side))
    population = space.sample(np.random.default_rng(0), subnets)
    population[:, 0] = space.largest[0]
    plain = [(batch.contiguous(), None) for batch in batches.sample(validation)]

    @torch.no_grad()
    def official(genes):
        theirs.set_active_subnet(**space.arch(genes))
        subnet = theirs.get_active_subnet()
        set_running_statistics(subnet, plain[: calibration // 100])
        return [subnet.eval()(batch).argmax(1) for batch, _ in plain]

    ways = {"official": official}
    for bfloat16 in {Hardware.best(None).bfloat16, False}:
        hardware = Hardware(torch.device("cpu"), bfloat16)
        trainer = Trainer(batches=batches, recipe=recipe, hardware=hardware, checkpoint=Path())
        ways[f"effbench ({hardware})"] = Scorer(Calibrator(ours, trainer, calibration), images, labels).top1_pct
    times_s = np.sum([[timed(partial(way, genes))[1] for way in ways.values()] for genes in population], axis=0)
    for name, time_s in zip(ways, times_s, strict=True):
        print(f"{name}: {time_s / subnets:.2f} s a subnet, {times_s[0] / time_s:.2f}x the official rate")


def equivalence():
    """The official supernets' weights load strictly, and a random subnet computes the same in both."""
    import torch

    from effbench_methods.once_for_all.supernet import Supernet
    from tests.methods.support import scramble_norms

    official_tutorial()
    from ofa.imagenet_classification.elastic_nn import modules, networks

    modules.dynamic_op.DynamicSeparableConv2d.KERNEL_TRANSFORM_MODE = 1
    resnet = {"depth_list": [0, 1, 2], "expand_ratio_list": [0.2, 0.25, 0.35], "width_mult_list": [0.65, 0.8, 1.0]}
    for name, build in {
        SPACE: partial(networks.OFAMobileNetV3, width_mult=1.2, **MOBILE),
        "proxyless-w1.3": partial(networks.OFAProxylessNASNets, width_mult=1.3, **MOBILE),
        "resnet50": partial(networks.OFAResNets, **resnet),
    }.items():
        theirs, ours = scramble_norms(build()).train().requires_grad_(False), Supernet(name, 3, 1000)
        for key, values in theirs.named_parameters():
            if key.endswith("_matrix"):
                values.add_(0.2 * torch.randn_like(values))
        ours.load_state_dict(ours.own_names(theirs.state_dict()))
        genes, images = ours.space().sample(np.random.default_rng(0), 1)[0], torch.randn(4, 3, 72, 72)
        theirs.set_active_subnet(**ours.space().arch(genes))
        subnet = ours.subnet(genes).train().requires_grad_(False)  # Batch statistics keep the image in the logits.
        theirs.classifier.eval(), subnet.classifier.eval()
        print(f"{name}: logits differ by {(theirs(images) - subnet(images)).abs().max():.1e}")


def export(folder):
    """Drawn uniformly with another seed than the table's own networks, and exported with all their weights."""
    import torch

    from effbench_methods.export import Exporter
    from effbench_methods.interface import Variant
    from effbench_methods.once_for_all.supernet import Supernet
    from effbench_methods.plain import FileFormat, ImageSpec
    from tests.methods.support import scramble_norms

    supernet, space = scramble_norms(Supernet(SPACE, 3, 1000)), spaces.space(SPACE)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for genes in space.sample(np.random.default_rng(2024), UNSEEN):
        height, width = space.size(genes[0])
        spec = ImageSpec(channels=3, height=height, width=width, classes=(), mean=(0.5,) * 3, std=(0.25,) * 3)
        exporter = Exporter(Variant(supernet.subnet(genes)), spec, torch.rand(3, 3, height, width), {})
        Path(folder, f"{space.name_of(genes)}.onnx").write_bytes(exporter.file(FileFormat()))


def carefully(folder):
    """Passes over all the files, each in fresh workers and in other company."""
    files, passes = [HashedFile.read(path) for path in sorted(Path(folder).glob("*.onnx"))], []
    with connect(device.find("cpu")) as station:
        for _ in range(CAREFUL_PASSES):
            random.shuffle(files)
            passes.append([])
            for group in (files[start : start + 20] for start in range(0, len(files), 20)):
                rounds_ns = statistics.round_medians(station.run("time", group, Condition())["bursts_ns"])
                passes[-1].append(([file.path.stem for file in group], rounds_ns))
    return passes


def table(folder):
    path, space = Path(folder, "table.json"), spaces.space(SPACE)
    started_s = time.perf_counter()
    subprocess.run([BENCH, "table", "--space", SPACE, "-o", path], check=True)
    print(f"bench table: {time.perf_counter() - started_s:.1f} s")
    passes, costs = carefully(folder), tables.read(path).latency_ms
    Path(folder, "careful.json").write_text(json.dumps(passes))
    names = sorted(path.stem for path in Path(folder).glob("*.onnx"))

    def measured_ms(passes):
        times_ns = without_drift([worker for workers in passes for worker in workers])
        return np.array([times_ns[name] / 1e6 for name in names])

    ratios = {
        "table": np.array([costs.predict(space.keys(space.genes_of(name))) for name in names]) / measured_ms(passes),
        "half of the careful passes against the other half": measured_ms(passes[::2]) / measured_ms(passes[1::2]),
    }
    for name, ratio in ratios.items():
        for scale, how in ((1, "as it is"), (np.median(ratio), f"less the common factor of {np.median(ratio):.3f}")):
            errors = np.abs(ratio / scale - 1)
            print(
                f"{name}, {how}: {np.sum(errors <= 0.05)} of {len(errors)} within 5%, {np.sum(errors <= 0.1)} within "
                f"10%; mean {errors.mean():.1%}, worst {errors.max():.1%}"
            )


def suite():
    with scratch() as folder:
        print(f"{command_s('run', '--suite', 'once-for-all', '--out', folder / 'run'):.0f} s")
        print((folder / "run" / "summary.md").read_text())


if __name__ == "__main__":
    {work.__name__: work for work in (search, scoring, equivalence, export, table, suite)}[sys.argv[1]](*sys.argv[2:])
