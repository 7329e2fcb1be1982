"""What a run starts from: published weights, the user's checkpoint, or the user's factory."""

from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

import effbench
from effbench.errors import USER_ERRORS
from effbench.materials import Materials
from effbench.progress import Progress
from effbench.starting import find_start
from effbench_methods.errors import MethodError
from effbench_methods.plain import Framing, Recipe
from tests.bench.support import bench_process, by_variant, small_fashion, stamps, write_parquet
from tests.methods import support

HUB_MODEL = "test_resnet.r160_in1k"
FACTORY = """
import json, pathlib, torch
from torch import nn
from sizes import WIDTH

class Net(nn.Module):
    def __init__(self, num_classes=7):
        super().__init__()
        self.head = nn.Linear(WIDTH, num_classes)
        self.body = nn.Sequential(nn.Conv2d(1, WIDTH, 5, 3), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3), nn.ReLU())
        self.gain = json.loads(pathlib.Path("gain.json").read_text())

    def forward(self, x):
        return self.head(self.gain * self.body(x).mean((2, 3)))

def fixed():
    return Net()

def seeded(num_classes):
    torch.manual_seed(3)
    return Net(num_classes)

def loaded():
    network = Net(10)
    network.load_state_dict(torch.load("own.pt"))
    return network

class Pair(Net):
    def forward(self, x):
        return x, super().forward(x)

class Fourier(Net):
    def forward(self, x):
        return super().forward(torch.fft.fft2(x).abs())

def frozen():
    return Net(10).requires_grad_(False)

def tuned():
    import timm
    network = timm.create_model("test_resnet", num_classes=10)
    network.load_state_dict(torch.load("own.pt"))
    return network

def reheaded():
    torch.manual_seed(3)
    network = tuned()
    network.reset_classifier(10)
    return network

def faulty():
    return 1 / 0

def text():
    return "resnet"
"""


def start_of(model=None, weights=None, *, data=None, mean=None, std=None, resolution=None):
    return find_start(data, model, weights, mean, std, resolution, Progress(quiet=True))


def network_of(start, read=False):
    materials = Materials(start)
    if read:
        materials.read_images(Progress(quiet=True))
    return materials.network(Recipe(epochs=1, bfloat16=False, max_images=256))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Publishes weights for a tiny timm model in a cache of the test's own."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / f"models--timm--{HUB_MODEL}"

    def publish(revision):
        network = support.scramble_norms(timm.create_model(HUB_MODEL)).eval()
        for folder in ("refs", f"snapshots/{revision}"):
            (repository / folder).mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(revision)
        save_file(network.state_dict(), repository / "snapshots" / revision / "model.safetensors")
        return network

    return publish


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "unused")  # So that the path is put back afterwards.
    for name, text in {"nets.py": FACTORY, "sizes.py": "WIDTH = 8", "gain.json": "2.0"}.items():
        (tmp_path / name).write_text(text)


def test_a_timm_name_gives_the_published_network_with_its_preprocessing():
    try:
        start = start_of("resnet18")
    except MethodError as error:
        pytest.skip(str(error))

    ours, theirs = network_of(start).network, timm.create_model("resnet18", pretrained=True).eval()

    images = torch.rand(1, 3, 64, 64)
    assert torch.equal(ours.forward_features(images), theirs.forward_features(images))
    assert (start.shape, start.mean, ours.fc.out_features) == ((224, 224, 3), (0.485, 0.456, 0.406), 10)
    assert start.dataset.framing == Materials(start).spec.framing == Framing(interpolation="bicubic", crop_share=0.95)


def test_a_torchvision_name_reads_torchs_own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    theirs = torchvision.models.squeezenet1_1().eval()
    path = tmp_path / "hub" / "checkpoints" / Path(torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url).name
    path.parent.mkdir(parents=True)
    torch.save(theirs.state_dict(), path)

    start = start_of("squeezenet1_1", resolution=32)

    ours = network_of(start).network
    assert support.same_state(ours.features, theirs.features)
    assert ours(torch.rand(1, 3, 32, 32)).shape == (1, 10)
    assert (start.published, start.framing.crop_share) == ("torchvision/squeezenet1_1.IMAGENET1K_V1", 0.875)


def test_a_published_network_is_fine_tuned_once_and_again_when_its_weights_change(hub, tiny):
    hub("a" * 40)
    options = {"model": HUB_MODEL, "resolution": 32, **tiny}

    effbench.run("dense", **options)

    (training,) = tiny["out"].glob("records/training-*")
    assert '"loss"' in training.read_text()
    before = stamps(tiny["out"])
    arguments = [text for name in ("model", "resolution", "data", "out") for text in (f"--{name}", options[name])]
    again = bench_process("run", "--suite=dense", "--effort=smoke", *arguments, python_options=["-X", "importtime"])
    assert again.returncode == 0, again.stderr
    assert " torch\n" not in again.stderr
    assert stamps(tiny["out"]) == before
    file = by_variant(tiny["out"])["dense"]["file"]
    hub("b" * 40)
    effbench.run("dense", **options)
    assert by_variant(tiny["out"])["dense"]["file"] != file


def test_a_new_head_is_fitted_and_training_begins_with_the_pretrained_function(hub):
    published, start = hub("a" * 40), start_of(HUB_MODEL, resolution=32)
    materials = Materials(start)
    materials.read_images(Progress(quiet=True))
    recipe = Recipe(epochs=1, batch_size=256, max_images=256, shift_px=0, flip=False, bfloat16=False)
    images, labels = next(materials.batches(recipe, torch.device("cpu")).epoch(0))

    network = materials.network(recipe).network

    with torch.no_grad():
        assert (network(images).argmax(1) == labels).float().mean() > 0.4
        wanted = published.forward_features(images)
        assert (network.train().forward_features(images) - wanted).norm() < 0.02 * wanted.norm()
    assert not start.dataset.validation_in_test  # It has not seen these training images.


def test_imagenets_own_classes_keep_the_published_head(hub, tmp_path):
    published = hub("a" * 40)
    for first, trained in (("n01440764", True), ("aardvark", False)):
        names = [first, *(f"n1{number:07}" for number in range(999))]
        for split in ("train", "test"):
            write_parquet(tmp_path / first / f"{split}.parquet", support.fashion(split)[0][:40], [0, 1] * 20, names)

        start = start_of(HUB_MODEL, data=tmp_path / first, resolution=32)

        assert (start.trained, start.new_head, start.dataset.validation_in_test) == (trained, not trained, trained)
        assert not trained or support.same_state(network_of(start, read=True).network, published)


@pytest.mark.parametrize("head", ["same", "other", "missing"])
def test_a_checkpoint_stays_untouched_only_if_its_head_fits(head, tmp_path):
    original = support.scramble_norms(support.fresh().network)
    original.linear = torch.nn.Linear(64, 10 if head == "same" else 3)
    state = {key: value for key, value in original.state_dict().items() if head != "missing" or "linear" not in key}
    torch.save(state, tmp_path / "w.pt")
    options = {"weights": tmp_path / "w.pt", "mean": 0.3, "std": 0.3}

    start = start_of(data=small_fashion(tmp_path / "data"), **options)

    network = network_of(start, read=True).network
    assert (
        start.trained == start.dataset.validation_in_test == support.same_state(network, original) == (head == "same")
    )
    assert start.training_defaults.get("tune_reference", False) == (head != "same")
    assert torch.equal(network.conv1.weight, original.conv1.weight)
    if head != "same":
        with pytest.raises(USER_ERRORS, match="no images to train a new one"):
            start_of(data=small_fashion(tmp_path / "scored", test=50), **options)


def test_the_model_is_chosen_to_suit_the_images_and_named(tmp_path):
    photos = np.random.default_rng(0).integers(256, size=(40, 80, 80, 3), dtype=np.uint8)
    write_parquet(tmp_path / "photos" / "train.parquet", photos, [0, 1] * 20, ["cat", "dog"])

    large, small = (start_of(None, "none", data=data) for data in (tmp_path / "photos", small_fashion(tmp_path / "f")))

    assert (large.model, small.model, start_of().model) == ("resnet18", "small-resnet", "small-resnet")
    assert "resnet18 was chosen" in large.notes[0]
    assert not network_of(large).trained


@pytest.mark.parametrize(("channels", "flip"), [(1, False), (3, None)])
def test_grey_images_are_not_mirrored_even_for_a_network_that_takes_colour(tmp_path, channels, flip):
    pictures = np.random.default_rng(0).integers(256, size=(40, 32, 32, channels), dtype=np.uint8)
    write_parquet(tmp_path / "letters" / "train.parquet", pictures, [0, 1] * 20, ["b", "d"])
    torch.save(support.fresh(spec=support.CIFAR).network.state_dict(), tmp_path / "w.pt")

    start = start_of(data=tmp_path / "letters", weights=tmp_path / "w.pt", mean=0.3, std=0.3)

    assert (start.shape.channels, Recipe(epochs=1, **start.training_defaults).flip) == (3, flip)


@pytest.mark.parametrize("model", ["nets:Net", "nets:fixed", "nets:seeded", "./nets.py:Net"])
def test_a_factory_gives_a_network_for_the_classes_to_train_from_the_start(own_code, model):
    start = start_of(model)

    variant = network_of(start)

    assert variant.network(support.pixels(2)).shape == (2, 10)
    assert (variant.trained, start.training_defaults) == (False, {"adam_rate": 1e-3})


def test_a_factory_that_loads_its_own_weights_counts_as_a_checkpoint(own_code, tmp_path):
    options = {"data": small_fashion(tmp_path / "data"), "mean": 0.3, "std": 0.3}
    keys = set()
    for seed in (0, 1):
        network = Materials(start_of("nets:Net")).network(Recipe(epochs=1, seed=seed)).network
        torch.save(network.state_dict(), "own.pt")

        start = start_of("nets:loaded", **options)

        assert start.trained
        assert support.same_state(network_of(start).network, network)
        keys.add(start.key)
    assert len(keys) == 2
    with pytest.raises(USER_ERRORS, match="brings trained weights, and so needs the --mean"):
        start_of("nets:loaded", data=options["data"])


def test_a_factorys_own_head_is_kept_and_a_new_one_is_not_mistaken_for_it(own_code, tmp_path):
    network = timm.create_model("test_resnet", num_classes=10)
    network(torch.rand(2, 3, 32, 32))
    state = {
        name: value + torch.rand(value.shape) if value.ndim else value for name, value in network.state_dict().items()
    }
    torch.save(state, "own.pt")
    options = {"data": small_fashion(tmp_path / "data"), "mean": 0.3, "std": 0.3, "resolution": 32}

    assert [start_of(f"nets:{name}", **options).trained for name in ("tuned", "reheaded")] == [True, False]


def test_a_factorys_frozen_layers_are_trained(own_code):
    assert all(parameter.requires_grad for parameter in network_of(start_of("nets:frozen")).network.parameters())


def test_labels_that_count_from_one_match_a_checkpoints_outputs(tmp_path):
    images, labels = support.fashion()
    np.savez(
        "data.npz", x_train=images[:200], y_train=labels[:200] + 1, x_test=images[200:300], y_test=labels[200:300] + 1
    )
    torch.save(support.fresh().network.state_dict(), "weights.pt")

    start = start_of(weights="weights.pt", data="data.npz", mean=0, std=1)

    assert start.trained
    assert start.dataset.test_labels.tolist() == labels[200:300].tolist()


def test_any_change_behind_a_factory_changes_the_key_and_the_network(own_code):
    keys = [start_of("nets:Net").key, start_of("nets:Net").key]
    edits = {"nets.py": FACTORY.replace("nn.ReLU()", "nn.GELU()"), "sizes.py": "WIDTH = 9", "gain.json": "3.0"}

    for name, text in edits.items():
        Path(name).write_text(text)
        keys.append((start := start_of("nets:Net")).key)

    network = network_of(start).network
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4
    assert (type(network.body[1]), network.head.in_features, network.gain) == (torch.nn.GELU, 9, 3.0)


def test_a_factorys_network_is_pruned_and_quantized(own_code, tiny):
    Path("sizes.py").write_text("WIDTH = 32")
    Path("own.toml").write_text("""candidates = [
      { name = "slim", method = "pruning", options = { granularity = "channels", sparsity = 0.4 } },
      { name = "sparse", method = "pruning", options = { sparsity = 0.5 }, precisions = ["float32"] },
      { name = "low", method = "quantization", after = "slim", options = { images = "real", updates_per_epoch = 1 } },
    ]""")

    effbench.run("own.toml", model="nets:Net", **tiny)

    rows = by_variant(tiny["out"])
    assert int(rows["slim"]["macs"]) <= 0.6 * int(rows["dense"]["macs"])
    assert float(rows["sparse"]["sparsity_pct"]) == pytest.approx(48, abs=2)  # All but the head, defined first.
    assert rows["low-w4a4"]["macs"] == rows["slim"]["macs"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("resnet81", {}, "Did you mean resnet18"),
        ("resnet18.gone", {}, "choose from: .*a1_in1k"),
        ("hf-hub:someone/model", {}, "Unknown model"),
        ("vit-tiny", {"weights": "none", "resolution": 40}, "patches of 16 pixels"),
        ("gone:make", {}, "No module named 'gone'"),
        ("gone/nets.py:make", {}, "does not exist"),
        ("nets:make", {}, "has no attribute 'make'"),
        ("nets:faulty", {}, r"failed at line \d+ of .*nets.py \(ZeroDivisionError"),
        ("nets:text", {}, "returned a str"),
        ("nets:Pair", {}, "returns a tuple"),
        ("nets:Net", {"resolution": 4}, "fails on images of 4 x 4"),
        ("nets:Fourier", {}, "cannot be exported to ONNX"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_cause(own_code, model, options, message):
    with pytest.raises(USER_ERRORS, match=message):
        start_of(model, **options)


def test_a_failed_download_names_the_ways_out(hub, monkeypatch):
    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)

    with pytest.raises(MethodError, match=r"could not be downloaded \(no route\).*--weights none"):
        start_of(HUB_MODEL)
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
