"""The software and hardware that a step needs, runs on and gives back."""

import gc
import platform
import sys
from importlib.util import find_spec
from typing import Any

from endonym.pipeline.step import Step

LIBRARIES = ("numpy", "numba", "pyarrow", "tokenizers", "torch", "transformers", "peft")
EXTRAS = {"train": ("torch", "transformers", "peft", "gguf", "gigatoken", "tensorboard", "torchao")}


def is_installed(extra: str) -> bool:
    return all(map(find_spec, EXTRAS[extra]))


def how_to_install(command: str, extra: str) -> str:
    return (
        f"'{command}' needs the '{extra}' extra. Install endonym again with it, as in: "
        f"pip install '.[{extra}]'"
    )


def not_installed(step: Step) -> list[str]:
    """How to get the step's extra, if it is missing."""
    if (extra := step.needs()) and not is_installed(extra):
        return [how_to_install(step.kind, extra)]
    return []


def libraries() -> dict[str, str]:
    """The versions of Python and of the loaded libraries that can sway a result."""
    loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), **loaded}


def hardware(workers: int) -> dict[str, str | int]:
    """The kind of machine, without its name."""
    machine: dict[str, str | int] = {
        "system": platform.system(),
        "processor": platform.machine(),
        "workers": workers,
    }
    if gpu := _gpu_in_use():
        machine["gpu"] = gpu.get_device_name()
    return machine


def release_memory() -> None:
    """Hooks tie a model in cycles, and torch keeps what it has freed from other programs."""
    if "torch" in sys.modules:
        gc.collect()
    if gpu := _gpu_in_use():
        gpu.empty_cache()


def _gpu_in_use() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
