"""A model made ready to train, and the gradient of a batch in it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from endonym.model.inference.attention import using_layouts
from endonym.model.inference.score import Scorer, Scores
from endonym.model.inference.wrapper import Network
from endonym.model.load import Vocabulary
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import unseen
from endonym.train.data.text_dataset import UNTRAINED, Rows
from endonym.train.distributed import collectives as group
from endonym.train.engine.init_model import language_weights, layers_of
from endonym.train.engine.probe import traits_of
from endonym.train.kernels.activation_checkpointing import LayerCall
from endonym.train.kernels.cuda_graphs import Batch, Graphs
from endonym.train.kernels.extras import (
    Dropout,
    HostTable,
    compile_layers,
    unbind_layer_inputs,
    use_float8,
)
from endonym.train.kernels.lora import add_lora, turned_off
from endonym.train.kernels.packed_attention import Documents, Starts
from endonym.train.objectives.cross_entropy import Slopes, loss_and_slopes, through_head
from endonym.train.objectives.ftpo import Preferences, ftpo_loss
from endonym.train.steps import Training

_GRAINS = 8  # sizes that the trained part of a pass can have, each with its own CUDA graph


class Trainee(nn.Module):
    """Only the language model goes to the device: vision and audio towers stay as they are."""

    def __init__(
        self,
        model: Any,
        step: Training,
        dtype: str,
        dropout: tuple[float, float],
        device: torch.device,
        preferences: Preferences | None = None,
    ) -> None:
        super().__init__()
        self.model, self.device, self._half = model, device, dtype != "float32"
        self._seed, self._starts = step.seed, Starts()
        self._slopes: Slopes = loss_and_slopes
        self._preferences, self.wins = preferences, list[float]()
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
        if preferences and not traits.our_head:
            raise UserError("FTPO needs a model whose output head is one plain matrix.")

        if step.is_lora():
            heads = [name for name, module in model.named_modules() if module is head]
            add_lora(model, traits.matrices + heads * bool(preferences), step, device)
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
        self.graphs.wanted = (
            self.device.type == "cuda" and not self.traits.is_random and not self._preferences
        )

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
        arrays |= self._trained(rows.targets, shares.reshape(len(shares), -1))
        if self._dropout:
            arrays["draws"] = self._dropout.draw(numbers, context)
        batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for table in self._table:
            batch["table"] = table.look_up(batch["inputs"])
        return {
            name: t.pin_memory() if self.device.type == "cuda" else t for name, t in batch.items()
        }

    def _trained(self, targets: np.ndarray, shares: np.ndarray) -> dict[str, np.ndarray]:
        """The head is run only where there is a target. On a GPU, their number is rounded up."""
        places = np.flatnonzero(targets != UNTRAINED)
        is_graphed = self.device.type == "cuda" and not self._preferences
        grain = -(-targets.size // _GRAINS) if is_graphed else 1
        spare = min(-len(places) % grain, targets.size - len(places))
        each = np.pad(shares[places // targets.shape[1]], ((0, spare), (0, 0))).astype(np.float32)
        places = np.pad(places, (0, spare), "edge")
        found = {"targets": targets.ravel()[places], "shares": each}
        if self._preferences:
            found |= self._preferences.masks(
                found["targets"], len(self.model.get_output_embeddings().weight)
            )
        return found | ({"places": places} if (targets == UNTRAINED).any() else {})

    def learn(self, batch: Batch, first_row: int) -> Tensor:
        """Add the gradient of the batch's loss to the weights', and give that loss."""
        if not self.model.training:
            self.model.train()
        if self.traits.is_random:  # its own dropout, which must be the same on resuming
            torch.manual_seed(self._seed + first_row)
        return self.graphs(batch)

    def scores(
        self, panels: dict[str, list[str]], vocabulary: Vocabulary, context: int
    ) -> dict[str, Scores]:
        def score() -> dict[str, Scores]:
            scorer = Scorer(Network(self.model.eval()), vocabulary, context)
            return {name: scorer.texts(texts, unseen) for name, texts in panels.items()}

        self.graphs.forget()
        with torch.no_grad(), self._arithmetic(), torch.compiler.set_stance("force_eager"):
            return self(score) if panels else {}

    def _pass(self, batch: Batch) -> Tensor:
        if self._dropout:
            self._dropout.draws = batch["draws"]
        with using_layouts(self.model, self.traits.our_attention):
            output, loss, slopes = self(partial(self._forward, batch))
            output.backward(slopes)
        return loss

    def _forward(self, batch: Batch) -> tuple[Tensor, ...]:
        """The last tensor that needs a gradient, the loss, and that gradient."""
        output = self._output(batch)
        if self._preferences:
            return self._prefer(output, batch)
        wanted = batch["targets"], batch["shares"][:, 0]
        if self.traits.our_head:
            head, cap = self.model.get_output_embeddings().weight, self.traits.cap
            loss, slopes = through_head(output.flatten(0, -2), head, *wanted, cap, self._slopes)
        else:
            loss, slopes = self._slopes(output.detach().flatten(0, -2).clone(), *wanted, 0.0)
        return output, loss, slopes.view_as(output)

    def _output(self, batch: Batch) -> Tensor:
        """At each trained place: what the head is given, or else the model's own logits."""
        layout = Documents(batch["positions"], batch["starts"])
        inputs: dict[str, Any] = {"input_ids": batch["inputs"], "position_ids": layout.positions}
        inputs |= {"layout": layout} if self.traits.our_attention else {}
        for table in self._table:
            table.ready = batch["table"]
        with self._arithmetic():
            if self.traits.our_head:
                output = self.model.get_decoder()(**inputs, use_cache=False).last_hidden_state
                output = output.bfloat16() if self._half else output
            else:
                output = self.model(**inputs, use_cache=False).logits
        # Never a view, on which FSDP's hooks would be lost.
        return (
            output.flatten(0, 1).index_select(0, batch["places"]) if "places" in batch else output
        )

    def _prefer(self, hidden: Tensor, batch: Batch) -> tuple[Tensor, ...]:
        def logits(hidden: Tensor) -> Tensor:
            found, cap = self.model.get_output_embeddings()(hidden).float(), self.traits.cap
            return (found / cap).tanh() * cap if cap else found

        with torch.no_grad(), turned_off(self.model):
            before = logits(self._output(batch))
        shares = batch["shares"]
        loss, wins = ftpo_loss(logits(hidden), before, batch["chosen"], batch["targets"], shares)
        self.wins += wins[shares[:, 0] > 0].tolist()
        return loss, loss.detach(), torch.ones_like(loss)

    def _arithmetic(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.bfloat16, self._half, cache_enabled=False)
