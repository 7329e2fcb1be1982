import pytest
import torchvision

from effbench_methods import backbones
from effbench_methods.errors import MethodError
from effbench_methods.export import Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from tests.methods import support


@pytest.mark.parametrize(("name", "millions"), [("vgg16", 14.72), ("wrn-28-2", 1.47), ("wrn-16-4", 2.75)])
def test_a_network_has_its_published_size(name, millions):
    network = backbones.create(name, support.CIFAR)

    assert sum(parameter.numel() for parameter in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.005)


def test_mobilenet_takes_the_weights_of_torchvisions():
    loaded = backbones.create("mobilenet-v2", support.CIFAR).load_state_dict(
        torchvision.models.mobilenet_v2(num_classes=10).state_dict(), strict=False
    )

    assert not loaded.missing_keys + loaded.unexpected_keys


@pytest.mark.parametrize("name", ["vgg16", "wrn-10-1", "mobilenet-v2"])
def test_a_network_exports_for_images_whose_side_is_no_power_of_two(name):
    variant = Variant(support.scramble_norms(support.fresh(name).network))

    content = Exporter(variant, support.FASHION, support.pixels(), {}).file(FileFormat())

    assert support.run_onnx(content, support.pixels(3)).shape == (3, 10)


@pytest.mark.parametrize(
    ("name", "message"), [("wrn-20-2", "must be 6n \\+ 4"), ("wrn-4-1", "must be 6n"), ("wrn-16-0", "Unknown model")]
)
def test_a_wide_network_that_cannot_exist_is_refused(name, message):
    with pytest.raises(MethodError, match=message):
        backbones.check_name(name)
