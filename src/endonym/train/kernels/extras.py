"""What is fitted to a stock model for training, and leaves no trace in the saved one."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from endonym.pipeline.errors import UserError
from endonym.train.engine.init_model import layers_of, matrices_of
from endonym.train.kernels.activation_checkpointing import LayerCall

_MASKS = 8191  # a prime


class Dropout:
    """Drops from the embeddings, and from each branch of each layer.

    A token's masks come from a fixed table, by a number drawn for its row. So they are the same
    whatever the micro-batch or the number of processes, and again when a layer is recomputed.
    """

    def __init__(
        self, model: Any, shares: tuple[float, float], seed: int, device: torch.device
    ) -> None:
        """`shares` are the embeddings' and the branches'."""
        self._seed, self.draws = seed, torch.empty(0)
        inside = set(layers_of(model).modules())
        ends = [
            module
            for name, module in model.named_modules()
            if module in inside and name.endswith((".o_proj", ".down_proj"))
        ]
        if shares[1] and len(ends) != 2 * len(layers_of(model)):
            raise UserError(
                "--dropout needs layers that end in o_proj and down_proj, as Llama's do."
            )
        embedding, strides = model.get_input_embeddings(), count(1)
        chances = np.random.default_rng([seed]).random((_MASKS, embedding.weight.shape[1]))
        for share, modules in zip(shares, ([embedding], ends), strict=True):
            masks = torch.tensor((chances >= share) / (1 - share), dtype=torch.float32).to(device)
            for module in modules if share else ():
                module.dropout, module.masks = self, masks
                module.stride = torch.tensor(next(strides), device=device)
                module.register_forward_hook(_drop)

    def draw(self, rows: Sequence[int], context: int) -> np.ndarray:
        """What `draws` must hold, on the device, while these rows pass."""
        draws = [
            np.random.default_rng([self._seed, row]).integers(_MASKS, size=(2, context))
            for row in rows
        ]
        return np.stack(draws, 1)


def _drop(module: Any, _: Any, output: Tensor) -> Tensor:
    if not module.training:
        return output
    first, step = module.dropout.draws
    return (output * module.masks[(first + step * module.stride) % _MASKS]).to(output.dtype)


class HostTable(nn.Module):
    """A frozen lookup table that stays in main memory. Only the rows in use go to the GPU."""

    def __init__(self, table: nn.Module) -> None:
        super().__init__()
        self._table = [table]  # in a list, where moving the model does not find it
        self.ready: Tensor | None = None
        """The rows that are about to be asked for. Fetching their ids would stall the GPU."""

    def look_up(self, ids: Tensor) -> Tensor:
        return self._table[0](ids)

    def forward(self, ids: Tensor) -> Tensor:
        rows, self.ready = self.ready, None
        return self.look_up(ids.cpu()).to(ids.device) if rows is None else rows


def unbind_layer_inputs(model: Any) -> None:
    """Gemma 4 slices one tensor for all layers, and each slice's gradient is of the whole size."""
    layers = layers_of(model)
    parts: list[Tensor] = []

    def swap(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != 2 or not inputs[1].requires_grad or inputs[1]._base is None:
            return inputs
        if layer is layers[0]:
            parts[:] = inputs[1]._base.unbind(2)
        return (inputs[0], part) if (part := parts.pop(0)).is_set_to(inputs[1]) else inputs

    for layer in layers:
        layer.register_forward_pre_hook(swap)


def use_float8(model: Any) -> None:
    """The layers' products, with a scale for each tensor. The output head keeps its precision."""
    from torchao.float8 import convert_to_float8_training

    chosen = {
        n for n, m in matrices_of(model).items() if not any(size % 16 for size in m.weight.shape)
    }
    convert_to_float8_training(model, module_filter_fn=lambda _, name: name in chosen)


def compile_layers(model: Any, calls: list[LayerCall]) -> None:
    """One layer's code serves them all, so this takes seconds where a whole model takes minutes.

    If layers differ in their attention, as Gemma 4's do in six ways, that part is compiled apart.
    """
    torch._dynamo.config.recompile_limit = 64
    differ = len(set(getattr(model.config.get_text_config(), "layer_types", None) or ())) > 1
    for layer in layers_of(model):
        if differ and (attention := getattr(layer, "self_attn", None)):
            attention.forward = _apart(torch.compile(attention.forward, dynamic=False))
    for part in model.get_decoder().children():
        if "Norm" in type(part).__name__:
            part.compile(dynamic=False)
    for call in calls:
        call.forward = torch.compile(call.forward, dynamic=False)


def _apart(work: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compiler.disable(lambda *inputs, **named: work(*inputs, **named))
