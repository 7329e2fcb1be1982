"""The ResNet-56 checkpoint through flagship.toml, against ONNX Runtime's own best int8 of it in the same rounds.

Run again, the training resumes from the folder, which may be given as an argument.
"""

import sys
from pathlib import Path

import effbench
from tests.benchmarks.export import cifar_pixels, quantize_with_onnxruntime
from tests.benchmarks.support import public_data

out, data = Path(sys.argv[1] if sys.argv[1:] else "results/benchmarks/flagship"), public_data() / "cifar10"
if not (out / "manifest.json").exists():
    weights = public_data() / "checkpoints" / "resnet56.safetensors"
    effbench.run(Path(__file__).with_suffix(".toml"), data=data, weights=weights, out=out)
results = effbench.load(out)
files = {point.variant: point.path for point in results.sections[0].points}
quantize_with_onnxruntime(files["dense"], out / "onnxruntime-int8.onnx", cifar_pixels())
rivals = [out / "onnxruntime-int8.onnx", files["short-int8"], files["dense"]]
table = effbench.profile(rivals, data=data, out=out / "compared", min_calls=3000, remeasure=True, quiet=True).table
print(table[["variant", "top1_pct", "latency_ms", "speedup", "speedup_low", "speedup_high"]].to_string())
print(f"{sum(training.time_s for _, training in results.trainings) / 60:.0f} minutes of training")
