"""Seconds to export a variant once the first is done, and our int8 beside ONNX Runtime's own quantizer."""

import logging
import time
from dataclasses import replace
from statistics import median

import torch
from onnxruntime import quantization

import effbench
from effbench.data import open_dataset
from effbench_devices.worker.runtimes import CPU, Setup, try_out
from effbench_methods.adaptive_depth import AdaptiveDepth
from effbench_methods.backbones.weights import load_pretrained
from effbench_methods.export import CALIBRATION_IMAGES, Exporter
from effbench_methods.interface import Variant
from effbench_methods.plain import FileFormat
from tests.benchmarks.support import public_data, scratch
from tests.methods import support

# Files are scored by the names of their classes, and plain numbers stand for any.
CIFAR = replace(support.CIFAR, classes=tuple("0123456789"))
SATURATES = try_out(Setup(CPU, {}, 0, 1))["int8_saturates"]  # Then both quantizers keep their weights to 7 bits.
INT8 = FileFormat(precision="int8", int8_scheme="u8s7" if SATURATES else "u8s8")


def timed(work, *arguments):
    started_s = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started_s


def export_times(name, network, spec, pixels):
    method, times = AdaptiveDepth(), []
    adaptive = method.build(Variant(network))
    for choice in method.choices(adaptive):
        exporter = Exporter(Variant(adaptive.extract(choice)), spec, pixels, {})
        times.append((timed(exporter.file, FileFormat()), timed(exporter.file, INT8)))
    for precision, each_s in zip(["float32, checked", "int8, calibrated"], zip(*times[1:], strict=True), strict=True):
        print(f"{name}, {precision}: median {median(each_s):.3f} s, most {max(each_s):.3f} s")


def quantize_with_onnxruntime(source, destination, pixels):
    """Its fastest setting on x86: unsigned activations, and signed weights for each channel."""

    class Reader(quantization.CalibrationDataReader):
        batches = iter(pixels.split(16))

        def get_next(self):
            return next(({"image": batch.numpy()} for batch in self.batches), None)

    logging.getLogger().setLevel(logging.ERROR)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, destination, Reader(), per_channel=True, reduce_range=SATURATES, activation_type=unsigned
    )


def cifar_pixels():
    dataset = open_dataset(public_data() / "cifar10", pretrained=True)
    images, _ = dataset.training(dataset.shape)
    return (torch.tensor(images[:CALIBRATION_IMAGES]).permute(0, 3, 1, 2) / 255).contiguous()


if __name__ == "__main__":
    pixels = cifar_pixels()
    resnet56 = load_pretrained("resnet56", CIFAR, public_data() / "checkpoints" / "resnet56.safetensors")
    export_times("small-resnet", support.fresh().network, support.FASHION, support.pixels(CALIBRATION_IMAGES))
    export_times("resnet56", resnet56, CIFAR, pixels)

    with scratch() as folder:
        exporter = Exporter(Variant(resnet56), CIFAR, pixels, {})
        (folder / "float.onnx").write_bytes(exporter.file(FileFormat()))
        (folder / "ours.onnx").write_bytes(exporter.file(INT8))
        theirs_s = timed(quantize_with_onnxruntime, folder / "float.onnx", folder / "onnxruntime.onnx", pixels)
        print(f"whole resnet56 to int8: {timed(exporter.file, INT8):.2f} s, and {theirs_s:.2f} s with quantize_static")
        files = [folder / "onnxruntime.onnx", folder / "ours.onnx"]
        table = effbench.profile(files, data=public_data() / "cifar10", out=folder / "out", quiet=True).table
        print(table[["variant", "top1_pct", "latency_ms", "speedup", "speedup_low", "speedup_high"]])
