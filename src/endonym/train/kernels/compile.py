"""What a run needs in order to go on when `torch.compile` fails."""

import torch

from endonym.train.distributed import collectives as group

NOT_COMPILED = (
    "Compiling failed, so the model was trained uncompiled, which is only slower. Compiling needs "
    "a C compiler and Python.h on a GPU, and a C++ compiler on a CPU."
)


def check_compiler(device: torch.device) -> None:
    """Raise in every process if any one of them cannot compile.

    A process that failed alone, in the middle of a step, would leave the others waiting for it.
    """
    failure = None
    try:
        torch.compile(lambda tensor: tensor.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # each backend has errors of its own
        failure = error
    if group.means(failure is not None)[0]:
        raise failure or RuntimeError("another process cannot compile")


def cause_of(error: Exception) -> str:
    """Return one line that says why compiling failed."""
    cause = getattr(error, "inner_exception", error)
    first_line = str(cause).strip().partition("\n")[0]
    return f"{type(cause).__name__}: {first_line[:200]}"
