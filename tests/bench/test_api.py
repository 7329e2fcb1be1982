import re
import shutil
from pathlib import Path

import effbench

ROOT = Path(__file__).parents[2]


def test_the_documented_examples_run_and_cover_every_function(smoke_run, tmp_path):
    shutil.copytree(smoke_run[0], tmp_path / "results" / "demo")  # Which spares the first example its training.
    shutil.copytree(ROOT / "tests" / "samples" / "once-for-all", tmp_path, dirs_exist_ok=True)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.DOTALL)

    names = {}
    for example in examples:
        exec(example, names)

    functions = {name for name in effbench.__all__ if name.islower()}
    assert functions <= set(re.findall(r"effbench\.(\w+)\(", "".join(examples)))
