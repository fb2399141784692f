"""What is fitted to a stock model for training, and leaves no trace in the saved one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from endonym.pipeline.errors import UserError
from endonym.train.documents import send
from endonym.train.start import layers_of, matrices_of

_MASKS = 8191  # a prime


class Dropout:
    """Drops from each branch of each layer.

    A token's masks come from a fixed table, by a number drawn for its row. So they are the same
    whatever the micro-batch or the number of processes, and again when a layer is recomputed.
    """

    def __init__(
        self, model: Any, share: float, seed: int, width: int, device: torch.device
    ) -> None:
        self._seed, self._device = seed, device
        kept = np.random.default_rng([seed]).random((_MASKS, width)) >= share
        self.masks = send((kept / (1 - share)).astype(np.float32), device)
        self.draws = self.masks[:0]
        inside = set(layers_of(model).modules())
        ends = [
            module
            for name, module in model.named_modules()
            if module in inside and name.endswith((".o_proj", ".down_proj"))
        ]
        if len(ends) != 2 * len(layers_of(model)):
            raise UserError(
                "--dropout needs layers that end in o_proj and down_proj, as Llama's do."
            )
        for number, module in enumerate(ends, 1):
            module.dropout, module.stride = self, torch.tensor(number, device=device)
            module.register_forward_hook(_drop)

    def draw(self, rows: Sequence[int], context: int) -> None:
        draws = [
            np.random.default_rng([self._seed, row]).integers(_MASKS, size=(2, context))
            for row in rows
        ]
        self.draws = send(np.stack(draws, 1), self._device)


def _drop(module: Any, _: Any, output: Tensor) -> Tensor:
    if not module.training:
        return output
    first, step = module.dropout.draws
    return (output * module.dropout.masks[(first + step * module.stride) % _MASKS]).to(output.dtype)


class HostTable(nn.Module):
    """A frozen lookup table that stays in main memory. Only the rows in use go to the GPU."""

    def __init__(self, table: nn.Module) -> None:
        super().__init__()
        self._table = [table]  # in a list, where moving the model does not find it
        self.next_ids: np.ndarray | None = None
        """The ids that are about to be asked for. Fetching them back would stall the GPU."""

    def forward(self, ids: Tensor) -> Tensor:
        known, self.next_ids = ids.cpu().numpy() if self.next_ids is None else self.next_ids, None
        distinct, places = np.unique(known, return_inverse=True)
        rows = self._table[0](torch.from_numpy(distinct))
        if ids.is_cuda:
            rows = rows.pin_memory().to(ids.device, non_blocking=True)
        return rows[send(places.reshape(known.shape), ids.device)]


def use_float8(model: Any) -> None:
    """The layers' products, with a scale for each tensor. The output head keeps its precision."""
    from torchao.float8 import convert_to_float8_training

    chosen = {
        n for n, m in matrices_of(model).items() if not any(size % 16 for size in m.weight.shape)
    }
    convert_to_float8_training(model, module_filter_fn=lambda _, name: name in chosen)


class LayerCall:
    """Stands for a layer's `forward`, so that recomputing wraps the compiled code."""

    def __init__(self, layer: nn.Module, is_random: bool) -> None:
        self.forward, self.recomputed, self._is_random = layer.forward, False, is_random
        layer.forward = self

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if not self.recomputed or not torch.is_grad_enabled():
            return self.forward(*inputs, **named)
        work = partial(self.forward, **named)
        return checkpoint(work, *inputs, use_reentrant=False, preserve_rng_state=self._is_random)


def compile_layers(model: Any, calls: list[LayerCall]) -> None:
    """One layer's code serves them all, so this takes seconds where a whole model takes minutes.

    If layers differ in their attention, as Gemma 4's do in six ways, that part is left out.
    """
    torch._dynamo.config.recompile_limit = 64
    config = model.config.get_text_config()
    differ = len(set(getattr(config, "layer_types", None) or ())) > 1
    left_out = [
        layer.self_attn for layer in layers_of(model) if differ and hasattr(layer, "self_attn")
    ]
    for attention in left_out:
        attention.forward = torch.compiler.disable(attention.forward)
    for part in (part for whole in (model.get_decoder(), *left_out) for part in whole.children()):
        if "Norm" in type(part).__name__:
            part.compile(dynamic=False)
    for call in calls:
        call.forward = torch.compile(call.forward, dynamic=False)
