"""What a run needs in memory, and how it is made to fit."""

import math
from typing import Any, NamedTuple

import torch

from endonym.model.device import device_kind, has_fast_bfloat16
from endonym.pipeline.errors import UserError
from endonym.train.engine.hyperparams import Regime, uses_muon
from endonym.train.engine.init_model import embeddings_of, language_weights, layers_of, matrices_of
from endonym.train.objectives.cross_entropy import LOGITS
from endonym.train.optim.optimizer import AT_ONCE
from endonym.train.steps import Training

_ENOUGH_TOKENS = 4096  # in a forward pass, to keep a GPU busy
_GIB = 2**30
_COMPILING = 45  # seconds
PROCESS_BYTES = 0.9 * _GIB
"""What torch and transformers take before there is a model."""
_WORKSPACE = {"cuda": 1.5 * _GIB, "cpu": 0}  # libraries', and the compiler's as it tries kernels


class Sizes(NamedTuple):
    """The language model's numbers of parameters, and its dimensions."""

    parameters: int
    matrices: int
    embeddings: int
    table: int
    """Gemma 4's lookup for each layer."""
    edges: int
    """The inputs and outputs of all the matrices, which is LoRA's parameters for a rank of 1."""
    layers: int
    width: int
    vocab_size: int
    whole_logits: bool = False
    """Whether the model's own head must run, on all tokens at once."""


class Fit(NamedTuple):
    rows: int
    """In one forward pass."""
    recomputed: int
    """Layers."""


def sizes_of(model: Any) -> Sizes:
    matrices = [module.weight for module in matrices_of(model).values()]
    table = getattr(model.get_decoder(), "embed_tokens_per_layer", None)
    vocab_size, width = model.get_output_embeddings().weight.shape
    return Sizes(
        parameters=sum(weight.numel() for weight in language_weights(model)),
        matrices=sum(weight.numel() for weight in matrices),
        embeddings=sum(weight.numel() for weight in embeddings_of(model)),
        table=table.weight.numel() if table else 0,
        edges=sum(sum(weight.shape) for weight in matrices),
        layers=len(layers_of(model)),
        width=width,
        vocab_size=vocab_size,
    )


def dtype_for(step: Training, sizes: Sizes) -> str:
    """In a narrow model, scaling the tensors for float8 costs more than its products save."""
    device = torch.device(device_kind())
    has_float8 = device.type == "cuda" and torch.cuda.get_device_capability() >= (8, 9)
    if step.dtype == "float8" and not has_float8:
        raise UserError("float8 needs a GPU from NVIDIA's Ada or Hopper on. Use --dtype bfloat16.")
    if step.dtype == "float8" and step.context % 16:
        raise UserError("float8 needs a --context that 16 divides.")
    if step.dtype != "auto":
        return step.dtype
    if has_float8 and sizes.width >= 2048 and step.context % 16 == 0 and not step.is_lora():
        return "float8"
    return "bfloat16" if has_fast_bfloat16(device) else "float32"


def flops_a_token(sizes: Sizes, step: Training) -> float:
    """Forward and backward, without attention and without what is recomputed."""
    head = sizes.vocab_size * sizes.width
    products = sizes.parameters - sizes.table - sizes.embeddings + head
    if not step.is_lora():
        return 6 * products
    return 4 * products + 6 * sizes.edges * step.rank + 2 * head * bool(step.embedding_rate)


def compiles(sizes: Sizes, step: Training, regime: Regime, processes: int, can: bool) -> bool:
    """A small model's time goes on launching kernels, and a large one's on running them."""
    if step.compile != "auto":
        return step.compile == "always"
    seconds = regime.steps * sizes.layers * 0.005
    seconds += regime.rows * step.context * flops_a_token(sizes, step) / 1e14 / processes
    worth_it = seconds > _COMPILING or dtype_for(step, sizes) == "float8"
    return device_kind() == "cuda" and can and worth_it


def trained_in(sizes: Sizes, step: Training) -> int:
    """How many parameters train."""
    if step.is_lora():
        return sizes.edges * step.rank + sizes.embeddings * bool(step.embedding_rate)
    return sizes.parameters


def room_for(step: Training, processes: int) -> float:
    """The bytes that each process may use."""
    if device_kind() == "cpu":
        import psutil

        return psutil.virtual_memory().total / processes
    free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return min(free - _GIB / 2, step.gpu_memory or math.inf)  # libraries load more as they run


def bytes_needed(sizes: Sizes, step: Training, fit: Fit, processes: int, compiled: bool) -> float:
    number = 4 if dtype_for(step, sizes) == "float32" else 2
    trained = trained_in(sizes, step)
    frozen: float
    moments: float
    if step.is_lora():
        embeddings = sizes.embeddings * bool(step.embedding_rate)
        moments = 2 * number
        frozen = number * (sizes.parameters - sizes.table - embeddings)
        frozen -= (number - 0.53) * sizes.matrices * step.four_bit
        copies = number * sizes.edges * step.rank
    else:
        embeddings, frozen, copies = sizes.embeddings, 0, 2 * sizes.matrices
        moments = 8 - 4 * uses_muon(step) * sizes.matrices / trained
    held = frozen + trained * (8 + moments + 4 * bool(step.average or step.new_size())) / processes
    held -= (4 - number) * embeddings * step.is_lora() / processes  # their gradient is narrow too
    held += 8 * (embeddings + sizes.table * (not step.is_lora())) * (processes > 1)  # gathered

    tokens = fit.rows * step.context
    layer = (tokens * sizes.edges * number * (1 if compiled else 1.8) + copies) / sizes.layers
    kept = (sizes.layers - fit.recomputed) * layer
    narrow = fit.recomputed * sizes.width * (2.2 if step.is_lora() else 1)  # see `only_once`
    kept += tokens * number * (narrow + 3 * sizes.table / sizes.vocab_size)
    logits = min(tokens * sizes.vocab_size, LOGITS[device_kind()]) * (
        2 * number + 20 * (not compiled)
    )
    logits = 24 * tokens * sizes.vocab_size if sizes.whole_logits else logits
    head = 0 if step.is_lora() else 2 * sizes.vocab_size * sizes.width
    update = update_bytes(step, trained)
    passing = kept + max(logits + head, 2 * layer)
    # A CUDA graph keeps its memory while the optimizer works.
    busy = passing + update if device_kind() == "cuda" else max(passing, update)
    return held + busy + _WORKSPACE[device_kind()]


def update_bytes(step: Training, trained: int) -> int:
    """What the optimizer needs beside its state, while it works."""
    return max(48 * min(trained, AT_ONCE), 16 * min(trained, 16 * AT_ONCE) * uses_muon(step))


def check_fits(sizes: Sizes, step: Training, processes: int) -> None:
    """Refuse a run that cannot fit even one row at a time, and name what would."""
    room, least = room_for(step, processes), Fit(1, sizes.layers)

    def needs(processes: int = processes, **changes: Any) -> float:
        changed = step.model_copy(update=changes)
        return bytes_needed(sizes, changed, least, processes, device_kind() == "cuda")

    if needs() <= room:
        return
    ways = {f"--context {step.context // n}": needs(context=step.context // n) for n in (8, 4, 2)}
    if step.base:
        lora: dict[str, Any] = {} if step.is_lora() else {"method": "rslora", "dtype": "auto"}
        savings: dict[str, dict[str, Any]] = {
            "": {},
            "--four-bit": {"four_bit": True},
            "no --embedding-rate": {"embedding_rate": None},
            "--four-bit and no --embedding-rate": {"four_bit": True, "embedding_rate": None},
        }
        for words, more in savings.items():
            if step.embedding_rate or "embedding" not in words:
                ways[f"{'--method rslora' if lora else ''} {words}".strip()] = needs(**lora, **more)
    fitting = [f"{way} ({size / _GIB:.1f} GiB)" for way, size in ways.items() if size <= room]
    enough = next((n for n in (2, 4, 8, 16, 32, 64) if n > processes and needs(n) <= room), None)
    fitting += [f"{enough} such GPUs"] if enough and device_kind() == "cuda" else []
    raise UserError(
        f"This run needs {needs() / _GIB:.1f} GiB at the least, and {room / _GIB:.1f} are free. "
        f"It would fit with {'; '.join(fitting) or 'a smaller model, or more memory'}."
    )


def choose_fit(sizes: Sizes, step: Training, rows: int, processes: int, compiled: bool) -> Fit:
    """The quickest way to take `rows` rows: large passes, and as little recomputed as fits."""
    room = room_for(step, processes)
    tokens = min(2**25 // sizes.width, 2**16) if device_kind() == "cuda" else 2048
    most = step.micro_batch or max(1, tokens // step.context)
    options = sorted({math.ceil(rows / passes) for passes in range(1, rows + 1)}, reverse=True)
    options = [count for count in options if count <= most][: 1 if step.micro_batch else None]
    large = [count for count in options if count * step.context >= _ENOUGH_TOKENS][:-1]
    for count in options:
        depths = range(1 if count in large else sizes.layers + 1)
        for fit in (
            Fit(count, n) for n in (depths if step.recompute is None else [step.recompute])
        ):
            if bytes_needed(sizes, step, fit, processes, compiled) <= room:
                return fit
    return Fit(options[-1], sizes.layers if step.recompute is None else step.recompute)
