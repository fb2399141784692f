"""A model made ready to train, and the gradient of a batch in it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from endonym.model.attention import using_layouts
from endonym.model.load import Vocabulary
from endonym.model.network import Network
from endonym.model.score import Scorer
from endonym.pipeline.progress import unseen
from endonym.train.documents import Documents, by_products, send
from endonym.train.extras import Dropout, HostTable, LayerCall, compile_layers, use_float8
from endonym.train.lora import add_lora
from endonym.train.loss import Slopes, loss_and_slopes, through_head
from endonym.train.start import language_weights, layers_of
from endonym.train.steps import Train
from endonym.train.streams import Rows
from endonym.train.traits import traits_of


class Trainee(nn.Module):
    """Only the language model goes to the device: vision and audio towers stay as they are."""

    def __init__(
        self, model: Any, step: Train, dtype: str, dropout: float, device: torch.device
    ) -> None:
        super().__init__()
        self.traits = traits = traits_of(model)
        self.model, self.device, self._half = model, device, dtype != "float32"
        self._seed, head = step.seed, model.get_output_embeddings()
        self._slopes: Slopes = loss_and_slopes
        self._wide: Callable[..., Tensor] = by_products

        model.requires_grad_(False)
        if step.is_lora():
            add_lora(model, traits.matrices, step, device)
        else:
            for weight in language_weights(model):
                weight.requires_grad_()
        if dtype == "float8":
            use_float8(model)
        self._calls = [LayerCall(layer, traits.is_random) for layer in layers_of(model)]
        self._table: list[HostTable] = []
        decoder, embedding = model.get_decoder(), model.get_input_embeddings()
        if step.is_lora() and hasattr(decoder, "embed_tokens_per_layer"):
            self._table = [HostTable(decoder.embed_tokens_per_layer)]
            decoder.embed_tokens_per_layer = self._table[0]
        self._dropout = (
            Dropout(model, dropout, step.seed, head.weight.shape[1], device) if dropout else None
        )
        if traits.our_head and traits.our_attention:
            # A tied head has made the gradient already, and a second would be gigabytes.
            embedding.sparse = embedding.weight is head.weight
            if self._half:
                embedding.register_forward_hook(lambda _, __, found: found.bfloat16())

    def place(self) -> None:
        """Move it whole. Several processes share it out instead."""
        self.model.get_decoder().to(self.device)
        self.model.get_output_embeddings().to(self.device)

    def use_compiler(self) -> None:
        compile_layers(self.model, self._calls)
        self._slopes = torch.compile(loss_and_slopes, dynamic=False)
        self._wide = torch.compile(by_products, dynamic=False)

    def recompute(self, count: int) -> None:
        """Keep only the inputs of so many layers for the backward pass."""
        for number, call in enumerate(self._calls):
            call.recomputed = number < count

    def weights(self) -> dict[str, Tensor]:
        """Those that train, by their names in the model."""
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    def lookups(self) -> set[str]:
        """The names of the embeddings and the head among them."""
        tables = (module for module in self.model.modules() if isinstance(module, nn.Embedding))
        found = {module.weight for module in (*tables, self.model.get_output_embeddings())}
        return {name for name, weight in self.weights().items() if weight in found}

    def forward(self, work: Callable[[], Any]) -> Any:
        """All work goes through here, where FSDP gathers the weights outside the layers."""
        return work()

    def learn(self, rows: Rows, numbers: Sequence[int], shares: np.ndarray) -> Tensor:
        """Add to the gradient that of these rows' loss, in which each row's tokens have a share."""
        if not self.model.training:
            self.model.train()
        if self._dropout:
            self._dropout.draw(numbers, rows.inputs.shape[1])
        if self.traits.is_random:  # its own dropout, which must be the same on resuming
            torch.manual_seed(self._seed + numbers[0])
        for table in self._table:
            table.next_ids = rows.inputs
        each = np.repeat(shares, rows.inputs.shape[1]).astype(np.float32)
        batch = [send(array, self.device) for array in (rows.inputs, rows.targets.ravel(), each)]
        with using_layouts(self.model, self.traits.our_attention):
            output, loss, slopes = self(partial(self._forward, *batch, positions=rows.positions))
            output.backward(slopes)
        return loss

    def bits_per_byte(
        self, panels: dict[str, list[str]], vocabulary: Vocabulary, context: int
    ) -> dict[str, float]:
        def score() -> dict[str, float]:
            scorer = Scorer(Network(self.model.eval()), vocabulary, context)
            return {
                name: scorer.texts(texts, unseen).bits_per_byte() for name, texts in panels.items()
            }

        with torch.no_grad(), self._arithmetic(), torch.compiler.set_stance("force_eager"):
            return self(score) if panels else {}

    def _forward(self, *batch: Tensor, positions: np.ndarray) -> tuple[Tensor, ...]:
        """The last tensor that needs a gradient, the loss, and that gradient."""
        ids, targets, shares = batch
        layout = Documents(positions, self.device, self._wide)
        inputs: dict[str, Any] = {
            "input_ids": ids,
            "position_ids": layout.positions,
            "use_cache": False,
        }
        inputs |= {"layout": layout} if self.traits.our_attention else {}
        with self._arithmetic():
            found = (self.model.get_decoder() if self.traits.our_head else self.model)(**inputs)
        if self.traits.our_head:
            output = found.last_hidden_state.bfloat16() if self._half else found.last_hidden_state
            head, cap = self.model.get_output_embeddings().weight, self.traits.cap
            loss, slopes = through_head(
                output.flatten(0, 1), head, targets, shares, cap, self._slopes
            )
        else:
            output = found.logits
            loss, slopes = self._slopes(output.detach().flatten(0, 1).clone(), targets, shares, 0.0)
        return output, loss, slopes.view_as(output)

    def _arithmetic(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, self._half, cache_enabled=False)
