"""The user's own network, from `package.module:factory` or `path/to/file.py:factory`."""

import importlib
import inspect
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from torch import nn

from effbench_methods.backbones.heads import first_line
from effbench_methods.errors import MethodError
from effbench_methods.plain import ImageSpec

_INSTALLED = tuple({*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")})
_OURS = ("effbench", "effbench_methods", "effbench_devices", "__main__")
# By factory: where it was looked for, and the user's modules that it brought in, with their sources as they were then.
_imported: dict[str, tuple[Path, dict[str, bytes]]] = {}


def call(name: str, spec: ImageSpec) -> nn.Module:
    place, _, attribute = name.rpartition(":")
    offered = {"num_classes": len(spec.classes), "in_chans": spec.channels, "in_channels": spec.channels}
    with _running(name), _importing(name, place) as module_name:
        target = reduce(getattr, attribute.split("."), importlib.import_module(module_name))
        if isinstance(target, nn.Module) or not callable(target):
            raise MethodError(f"{name} is a {type(target).__name__}. Name a function or class that makes the network.")
        wanted = inspect.signature(target).parameters
        network = target(**{key: value for key, value in offered.items() if key in wanted})
    if not isinstance(network, nn.Module):
        raise MethodError(f"{name} returned a {type(network).__name__}. It must return a torch.nn.Module.")
    # Its wrappers for many GPUs and for compiling would be in the way of every method.
    while isinstance(network, nn.DataParallel) or hasattr(network, "_orig_mod"):
        network = network.get_submodule("module" if isinstance(network, nn.DataParallel) else "_orig_mod")
    return network.cpu().float().requires_grad_()  # Frozen layers could be neither ranked nor repaired.


def sources(name: str, network: nn.Module) -> list[bytes]:
    """The code behind a factory's network: the user's modules, and the files that define its layers."""
    defining = sorted({kind.__module__ for layer in network.modules() for kind in type(layer).__mro__})
    return [source for _, source in sorted(_imported[name][1].items())] + [_source(module) for module in defining]


@contextmanager
def _importing(name: str, place: str) -> Iterator[str]:
    """Yields the name to import. Inside the block, the user's modules are what their files now say."""
    is_file = place.endswith(".py") and ("/" in place or Path(place).exists())
    if is_file and not Path(place).is_file():
        raise MethodError(f"{place} does not exist. Name a Python file, or a module as in package.module:factory.")
    module_name, folder = (Path(place).stem, Path(place).resolve().parent) if is_file else (place, Path.cwd())
    package = module_name.partition(".")[0]
    last_folder, known = _imported.get(name, (None, {}))
    # A notebook may have imported them before they were edited.
    if folder != last_folder or any(_source(module) != source for module, source in known.items()):
        stale = [m for m in sys.modules if (m in known or m.partition(".")[0] == package) and _is_users(m)]
        for module in stale:
            del sys.modules[module]
        known = {}
    before, bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # It is trusted by size and second, so it could hide a later edit.
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield module_name
    finally:
        sys.dont_write_bytecode = bytecode
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # For imports inside `forward`, behind all that it could hide.
    new = {module_name} | {module for module in set(sys.modules) - before if _is_users(module)}
    _imported[name] = folder, known | {module: _source(module) for module in new}


@contextmanager
def _running(name: str) -> Iterator[None]:
    try:
        yield
    except MethodError:
        raise
    except (Exception, SystemExit) as error:  # A training script may parse its arguments when it is imported.
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not f.filename.startswith((*_INSTALLED, "<", str(Path(__file__).parent)))]
        where = f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""
        raise MethodError(
            f"{name} failed{where} ({first_line(error)}). It must be importable from the working directory, and "
            "callable with no arguments but num_classes and in_chans."
        ) from error


def _file(module: str) -> str:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""


def _is_users(module: str) -> bool:
    path = _file(module)
    return path.endswith(".py") and not path.startswith(_INSTALLED) and module.partition(".")[0] not in _OURS


def _source(module: str) -> bytes:
    path = Path(_file(module))
    return path.read_bytes() if path.is_file() else b""
