"""The optimizer of a run, which combines Muon, AdamW, gradient clipping and weight averaging."""

from typing import NamedTuple

import torch
from torch import Tensor

from endonym.train.distributed.fsdp import full_tensor
from endonym.train.engine.hyperparams import Hyperparams
from endonym.train.optim.adamw import adamw_update
from endonym.train.optim.averaging import update_weight_average
from endonym.train.optim.lr_schedule import embedding_learning_rate, layer_learning_rate
from endonym.train.optim.muon import Muon
from endonym.train.optim.snapshots import load_snapshot, move_towards_initial, save_snapshot
from endonym.train.optim.state import (
    AVERAGE,
    BEST,
    EXP_AVG,
    EXP_AVG_SQ,
    INITIAL,
    LOW_BITS,
    OptimizerState,
)

_MAX_GRAD_NORM = 1.0


class _AdamWGroup(NamedTuple):
    """The key of an AdamW parameter group: whether its weights are embeddings, and their decay."""

    is_embedding: bool
    weight_decay: float


class Optimizer:
    """Uses Muon, if the run does, for the matrices inside the layers, and AdamW for the rest.

    For LoRA in bfloat16, AdamW's moments are stored in bfloat16 too. Weight decay applies to
    matrices only, and under LoRA not to the base's embeddings.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        embedding_names: set[str],
        hyperparams: Hyperparams,
        compute_dtype: torch.dtype,
        is_lora: bool,
        keeps_best: bool = False,
    ) -> None:
        self.state = OptimizerState(weights)
        self.hyperparams = hyperparams
        decay_to_zero = 0.0 if hyperparams.decays_to_base else hyperparams.weight_decay
        # float16 has too small a range for moments and updates, so its runs use float32 for them.
        update_dtype = torch.bfloat16 if compute_dtype == torch.bfloat16 else torch.float32
        self._muon = Muon(self.state, hyperparams.muon_momentum, decay_to_zero, update_dtype)
        self._adamw_groups: dict[_AdamWGroup, list[str]] = {}
        moment_dtype = update_dtype if is_lora else torch.float32
        for name, weight in weights.items():
            is_embedding = name in embedding_names
            if hyperparams.muon and weight.dim() == 2 and not is_embedding:
                self._muon.add(name)
            else:
                decays = weight.dim() > 1 and not (is_lora and is_embedding)
                group = _AdamWGroup(is_embedding, decay_to_zero if decays else 0.0)
                self._adamw_groups.setdefault(group, []).append(name)
                self.state.add(EXP_AVG, name, moment_dtype)
                self.state.add(EXP_AVG_SQ, name, moment_dtype)
            if weight.dtype == torch.bfloat16:
                self.state.add(LOW_BITS, name, torch.int16)
            if hyperparams.averaged_steps > 1:
                self.state.add(AVERAGE, name, torch.float32)
            if hyperparams.decays_to_base:
                self.state.add(INITIAL, name, torch.float32)
            if keeps_best:
                self.state.add(BEST, name, torch.float32)
        if hyperparams.decays_to_base:
            save_snapshot(self.state, INITIAL)

    def reset(self) -> None:
        """Undo all the updates so far: restore the initial weights, and clear the moments."""
        load_snapshot(self.state, INITIAL)
        for name, tensor in self.state.tensors.items():
            if name.partition(".")[0] in (EXP_AVG, EXP_AVG_SQ):
                tensor.zero_()

    def clip_grad_norm(self) -> Tensor:
        """Clip the gradient to a global norm of 1, and return its norm before clipping."""
        norm = torch.nn.utils.clip_grad_norm_(self.state.weights.values(), _MAX_GRAD_NORM)
        return full_tensor(norm).float()

    def zero_grad(self) -> None:
        """Free the gradients."""
        for weight in self.state.weights.values():
            weight.grad = None

    @torch.no_grad()
    def step(self, step: int, lr_scale: float = 1) -> None:
        """Apply update number `step`, which counts from 0, and free the gradients.

        `lr_scale` multiplies the schedule's learning rates, but not the decay towards the base.
        """
        hyperparams = self.hyperparams
        embedding_lr = embedding_learning_rate(hyperparams, step) * lr_scale
        scheduled_lr = layer_learning_rate(hyperparams, step)
        layer_lr = scheduled_lr * lr_scale
        layer_step = step - hyperparams.embedding_only_steps  # Negative while layers are frozen.
        for group, names in self._adamw_groups.items():
            if group.is_embedding:
                adamw_update(self.state, names, step, embedding_lr, group.weight_decay)
            elif layer_step >= 0:
                adamw_update(self.state, names, layer_step, layer_lr, group.weight_decay)
        if layer_step >= 0:
            self._muon.update(layer_lr)
        if hyperparams.decays_to_base and hyperparams.weight_decay and layer_step >= 0:
            names = list(self.state.weights)
            move_towards_initial(self.state, names, scheduled_lr * hyperparams.weight_decay)
        self.zero_grad()
        if hyperparams.averaged_steps > 1:
            update_weight_average(self.state, step, hyperparams.steps, hyperparams.averaged_steps)
