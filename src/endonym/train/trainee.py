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
from endonym.train import group
from endonym.train.documents import Documents, Starts
from endonym.train.extras import (
    Dropout,
    HostTable,
    compile_layers,
    unbind_layer_inputs,
    use_float8,
)
from endonym.train.graphs import Batch, Graphs
from endonym.train.lora import add_lora
from endonym.train.loss import Slopes, loss_and_slopes, through_head
from endonym.train.recompute import LayerCall
from endonym.train.start import language_weights, layers_of
from endonym.train.steps import Train
from endonym.train.streams import Rows
from endonym.train.traits import traits_of


class Trainee(nn.Module):
    """Only the language model goes to the device: vision and audio towers stay as they are."""

    def __init__(
        self,
        model: Any,
        step: Train,
        dtype: str,
        dropout: tuple[float, float],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.model, self.device, self._half = model, device, dtype != "float32"
        self._seed, self._starts = step.seed, Starts()
        self._slopes: Slopes = loss_and_slopes
        self._table: list[HostTable] = []
        decoder, head = model.get_decoder(), model.get_output_embeddings()
        embedding = model.get_input_embeddings()
        model.requires_grad_(False)
        if step.is_lora() and hasattr(decoder, "embed_tokens_per_layer"):
            self._table = [HostTable(decoder.embed_tokens_per_layer)]
            decoder.embed_tokens_per_layer = self._table[0]
            if group.size() == 1:
                unbind_layer_inputs(model)
        whole = step.is_lora() or group.size() == 1  # or else FSDP shares it out
        if whole and not step.four_bit:  # now, since trying it on a CPU is slow
            self._place()
        self.traits = traits = traits_of(model)

        if step.is_lora():
            add_lora(model, traits.matrices, step, device)
            self._place()
        else:
            for weight in language_weights(model):
                weight.requires_grad_()
        if dtype == "float8":
            use_float8(model)
        self._calls = [LayerCall(layer, traits.is_random) for layer in layers_of(model)]
        self._dropout = Dropout(model, dropout, step.seed, device) if any(dropout) else None
        if traits.our_head and traits.our_attention:
            # A tied head has made the gradient already, and a second would be gigabytes.
            embedding.sparse = embedding.weight is head.weight
            embedding.padding_idx = None  # rows have no padding, and that id may begin documents
            if self._half:
                embedding.register_forward_hook(lambda _, __, found: found.bfloat16())
        self.graphs = Graphs(self._pass, self.weights().values(), device)

    def _place(self) -> None:
        self.model.get_decoder().to(self.device)
        self.model.get_output_embeddings().to(self.device)

    def use_compiler(self) -> None:
        compile_layers(self.model, self._calls)
        self._slopes = torch.compile(loss_and_slopes, dynamic=False)

    def use_graphs(self, spare: int) -> None:
        """`spare` bytes are left for the optimizer."""
        self.graphs.spare = spare
        self.graphs.wanted = self.device.type == "cuda" and not self.traits.is_random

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

    def batch_of(self, rows: Rows, numbers: Sequence[int], shares: np.ndarray) -> Batch:
        """All that a pass needs, in main memory. Each row's tokens have a share in the loss."""
        context = rows.inputs.shape[1]
        arrays = rows._asdict() | {"starts": self._starts.of(rows.positions)}
        arrays["shares"] = np.repeat(shares, context).astype(np.float32)
        if self._dropout:
            arrays["draws"] = self._dropout.draw(numbers, context)
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for table in self._table:
            batch["table"] = table.look_up(batch["inputs"])
        return {
            name: t.pin_memory() if self.device.type == "cuda" else t for name, t in batch.items()
        }

    def learn(self, batch: Batch, first_row: int) -> Tensor:
        """Add the gradient of the batch's loss to the weights', and give that loss."""
        if not self.model.training:
            self.model.train()
        if self.traits.is_random:  # its own dropout, which must be the same on resuming
            torch.manual_seed(self._seed + first_row)
        return self.graphs(batch)

    def bits_per_byte(
        self, panels: dict[str, list[str]], vocabulary: Vocabulary, context: int
    ) -> dict[str, float]:
        def score() -> dict[str, float]:
            scorer = Scorer(Network(self.model.eval()), vocabulary, context)
            return {
                name: scorer.texts(texts, unseen).bits_per_byte() for name, texts in panels.items()
            }

        self.graphs.forget()
        with torch.no_grad(), self._arithmetic(), torch.compiler.set_stance("force_eager"):
            return self(score) if panels else {}

    def _pass(self, batch: Batch) -> Tensor:
        if self._dropout:
            self._dropout.draws = batch["draws"]
        for table in self._table:
            table.ready = batch["table"]
        with using_layouts(self.model, self.traits.our_attention):
            output, loss, slopes = self(partial(self._forward, batch))
            output.backward(slopes)
        return loss

    def _forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """The last tensor that needs a gradient, the loss, and that gradient."""
        ids, targets, shares = batch["inputs"], batch["targets"].flatten(), batch["shares"]
        layout = Documents(batch["positions"], batch["starts"])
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
