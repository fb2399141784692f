"""The training loop. Every process of a run executes it in lockstep."""

import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from endonym.model.load import load_tokenizer
from endonym.model.modules import decoder_layers
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import latest_checkpoint
from endonym.pipeline.progress import no_progress, print_status, progress
from endonym.train.data.bin_packing import PackedExamples
from endonym.train.distributed import fsdp
from endonym.train.distributed.collectives import all_reduce_mean, is_main_process, world_size
from endonym.train.engine import forgetting
from endonym.train.engine.accumulation import Batch, BatchResult, GradientAccumulator
from endonym.train.engine.checkpoints import Checkpointer
from endonym.train.engine.compute import model_sizes, tensor_dtype, training_flops_per_token
from endonym.train.engine.init_model import initial_model
from endonym.train.engine.lr_search import find_learning_rate, probe_steps
from endonym.train.engine.memory import optimizer_workspace_bytes
from endonym.train.engine.metrics import History, MetricsLogger, peak_flops
from endonym.train.engine.model import TrainableModel
from endonym.train.engine.precision_check import check_precision, needs_check
from endonym.train.engine.run_spec import RunSpec
from endonym.train.engine.scoring import score_examples
from endonym.train.engine.validator import Validator
from endonym.train.kernels.dropout import DropoutRates
from endonym.train.optim.loss_scaling import LossScaler
from endonym.train.optim.lr_schedule import lr_multiplier
from endonym.train.optim.optimizer import Optimizer

_CHECKPOINT_SECONDS = 60
_TRAINING_TO_SAVING_RATIO = 50
"""Slow checkpoints are saved less often, so that they take about 2% of the time."""


class Trainer:
    """Trains a model on the spec's data, to minimise the spec's objective."""

    def __init__(self, spec: RunSpec, device: torch.device) -> None:
        self._started = time.monotonic()
        self.spec, self.device = spec, device
        step, hyperparams, dtype = spec.step, spec.hyperparams, tensor_dtype(spec.dtype)
        self.tokenizer = load_tokenizer(spec.tokenizer)
        self._mix = spec.open_mix(self.tokenizer.bos_id)
        self._replay_mix = spec.replay and spec.open_replay_mix(self.tokenizer.bos_id)
        hf_model = initial_model(step, spec.base, self.tokenizer, dtype)
        sizes = model_sizes(hf_model)
        dropout = DropoutRates(hyperparams.embedding_dropout, hyperparams.dropout)
        self.model = TrainableModel(hf_model, step, spec.objective, spec.dtype, dropout, device)
        sizes = sizes._replace(full_logits=not self.model.capabilities.chunked_loss)
        self._flops_per_token = training_flops_per_token(sizes, step)
        self._check_results = {}
        if needs_check(spec, device):
            errors = check_precision(spec, self.model, self._mix.sequences([0]))
            self._check_results = {"precision_check": {"device": device.type, **errors}}
        self.accumulator = GradientAccumulator(spec, self.model, sizes)
        if world_size() > 1:
            fsdp.apply_fsdp(self.model, decoder_layers(hf_model), device)

        weights = self.model.trainable_weights()
        self._trained_parameters = sum(weight.numel() for weight in weights.values())
        if world_size() == 1:
            self.model.enable_cuda_graphs(optimizer_workspace_bytes(step, self._trained_parameters))
        embeddings = self.model.embedding_names()
        self.optimizer = Optimizer(
            weights, embeddings, hyperparams, dtype, step.is_lora(), step.stops_early()
        )
        self._scaler = LossScaler(weights.values(), enabled=dtype == torch.float16)
        self.checkpointer = Checkpointer(spec, self.model, self.optimizer.state, self.tokenizer)
        self.validator = Validator(
            spec, self.model, self.accumulator, self.optimizer, self.tokenizer
        )

    def train(self) -> History:
        """Train until the data ends or the objective stops the run, and export the model."""
        spec, steps = self.spec, self.spec.hyperparams.steps
        initial_checksums = self._weight_checksums()
        self.model.objective = self.model.objective.prepared(self._score_examples)
        history = self.checkpointer.restore() or self._start_history()
        self._update_schedule(history)
        self._scaler.reset(history.loss_scale)
        first_step = len(history.losses)
        model_warnings = self.model.capabilities.warnings(spec.step.is_lora())
        with ExitStack() as stack:
            logger, advance = None, no_progress
            if is_main_process():
                print_status("\n".join([self._describe_run(first_step), *model_warnings]))
                logger = stack.enter_context(closing(MetricsLogger(spec.log_dir, first_step)))
                advance = stack.enter_context(progress("Training", steps, first_step))
            if not history.bits_by_text:
                history.validation = []  # A first-release checkpoint's scores are of other texts.
                self.validator.validate(history, logger)
            validate_after = self._evenly_spaced_steps(self.validator.count())
            export_after = self._evenly_spaced_steps(spec.step.keep_checkpoints + 1) - {steps}
            self._checkpoint_due = time.monotonic() + _CHECKPOINT_SECONDS
            for step in range(first_step, steps):
                metrics = self.train_step(step, history, step == first_step)
                if logger:
                    logger.log(step + 1, **metrics)
                    advance(note=_progress_note(metrics))
                should_stop = spec.objective.should_stop(history.objective_metrics)
                should_stop |= step + 1 == self.optimizer.hyperparams.last_step
                if step + 1 in validate_after or should_stop:
                    self.validator.validate(history, logger)
                    self.validator.track_best(history)
                    self._update_schedule(history)
                if step + 1 in export_after:
                    self.checkpointer.export(spec.out / f"checkpoints/step-{step + 1}")
                if should_stop:
                    break
            self.validator.choose_final_weights(history, logger)
        self._record_facts(history)
        history.facts |= self.model.objective.evaluate(self._score_examples)
        history.warnings = model_warnings + self.accumulator.warnings
        self._check_finite(history)
        self._check_weights_changed(initial_checksums)
        self.checkpointer.keep_only_latest()
        self.checkpointer.export(spec.out)
        return history

    def train_step(self, step: int, history: History, is_first: bool) -> dict[str, float | None]:
        """Take optimizer step number `step`, and return the metrics to log.

        A checkpoint is saved between the gradient and the update, when its weights are known to
        give a finite loss. `is_first` marks the first step since the run started or resumed.
        """
        hyperparams, started = self.optimizer.hyperparams, time.monotonic()
        indices = hyperparams.batch_indices(step)
        kl_weight, lr_scale = forgetting.kl_weight(history), forgetting.learning_rate_scale(history)
        lr_fraction = lr_multiplier(hyperparams, step) * lr_scale
        results = self._compute_gradient(step, kl_weight)
        losses = [result.loss for result in results]
        loss_and_norm = torch.stack([self.optimizer.clip_grad_norm(), *losses])
        saving_seconds = 0.0
        if self._is_checkpoint_due(step) and not is_first:
            self._read_if_finite(loss_and_norm, step + 1)
            saving_seconds = self._save_checkpoint(history)
        self.optimizer.step(step, lr_scale)
        if next_indices := hyperparams.batch_indices(step + 1):
            self.accumulator.prefetch(Batch(self._mix, next_indices, None, self._scaler.scale))
        # Reading a value waits for the GPU, so it comes after all the work has been queued.
        grad_norm, loss, *replay_kl = self._read_if_finite(loss_and_norm, step + 1)

        history.losses.append(loss)
        scale_metrics = {"loss_scale": self._scaler.scale} if self._scaler.enabled else {}
        self._scaler.grow(step + 1)
        replay_metrics = {}
        if replay := self.spec.replay:
            history.replay_kl += replay_kl
            replay_metrics = {"kl": replay_kl[0], "kl_weight": kl_weight}
            forgetting.update_control(history, replay.max_kl, hyperparams)
        for name, values in results[0].metrics.items():
            recent = history.objective_metrics.get(name, []) + values.tolist()
            history.objective_metrics[name] = recent[-self.spec.objective.metric_window :]
        tokens = (len(indices) + (replay.batch_size if replay else 0)) * self.spec.step.context
        seconds = time.monotonic() - started - saving_seconds
        if is_first:
            history.first_step = tokens, seconds
            history.facts["seconds_to_first_step"] = round(time.monotonic() - self._started, 1)
        else:
            history.other_steps = history.other_steps[0] + tokens, history.other_steps[1] + seconds
        return {
            "loss": loss,
            "gradient_norm": grad_norm,
            "learning_rate": hyperparams.learning_rate * lr_fraction,
            "tokens_a_second": tokens / seconds,
            "mfu": self._mfu(tokens / seconds),
            **replay_metrics,
            **scale_metrics,
        }

    def _compute_gradient(self, step: int, kl_weight: float) -> Sequence[BatchResult]:
        """Compute the gradient of a step's batch, and then of its replay batch if it has one."""
        batches = [Batch(self._mix, self.optimizer.hyperparams.batch_indices(step))]
        if self.spec.replay and self._replay_mix:
            batches.append(Batch(self._replay_mix, self.spec.replay.batch_indices(step), kl_weight))

        def backward(loss_scale: float) -> list[BatchResult]:
            scaled = [batch._replace(loss_scale=loss_scale) for batch in batches]
            return self.accumulator.compute_gradient(scaled, self.optimizer.zero_grad)

        return self._scaler.compute_gradient(backward)

    def _score_examples(self, examples: PackedExamples) -> np.ndarray:
        plan, context = self.accumulator.plan, self.spec.step.context
        return score_examples(self.model, plan, context, self.tokenizer.bos_id, examples)

    def _start_history(self) -> History:
        """Begin a new run. With replay, first choose its learning rate if the user did not."""
        if not self.spec.replay:
            return History()
        history = History(kl_control=forgetting.INITIAL_KL_WEIGHT)

        def backward(step: int) -> Tensor:
            if step == 0:  # An earlier probe that diverged may have lowered the scale.
                self._scaler.reset()
            result, replayed = self._compute_gradient(step, history.kl_control)
            return result.loss + history.kl_control * replayed.loss

        steps = probe_steps(self.spec.hyperparams.steps)
        if steps and not self.spec.step.learning_rate:
            history.learning_rate, probes = find_learning_rate(self.optimizer, backward, steps)
            history.facts["learning_rate_probes"] = probes
        return history

    def _update_schedule(self, history: History) -> None:
        """Give the optimizer the learning rate that was found, and any cooldown."""
        hyperparams = replace(self.spec.hyperparams, cooldown_from=history.cooldown_from)
        if history.learning_rate:
            hyperparams = hyperparams.with_learning_rate(history.learning_rate)
        self.optimizer.hyperparams = hyperparams

    def _is_checkpoint_due(self, step: int) -> bool:
        """Return whether to save now. All processes get the same answer, whatever their clocks."""
        (overdue,) = all_reduce_mean(time.monotonic() >= self._checkpoint_due)
        every = self.spec.step.checkpoint_every
        return step % every == 0 if every else bool(overdue)

    def _save_checkpoint(self, history: History) -> float:
        """Save a checkpoint, schedule the next one, and return the seconds that saving took."""
        started = time.monotonic()
        if self._scaler.enabled:
            history.loss_scale = self._scaler.scale
        self.checkpointer.save(history)
        seconds = time.monotonic() - started
        interval = max(_CHECKPOINT_SECONDS, _TRAINING_TO_SAVING_RATIO * seconds)
        self._checkpoint_due = time.monotonic() + interval
        return seconds

    def _evenly_spaced_steps(self, count: int) -> set[int]:
        """Return `count` step numbers, counted from 1, that end with the run's last step."""
        return {math.ceil(self.spec.hyperparams.steps * n / count) for n in range(1, count + 1)}

    def _mfu(self, tokens_per_second: float) -> float | None:
        """Return the model FLOPs utilisation, or None if the device's peak is unknown."""
        peak = peak_flops(self.device)
        return peak and tokens_per_second * self._flops_per_token / peak / world_size()

    def _read_if_finite(self, values: Tensor, step: int) -> list[float]:
        """Return each value's mean over the processes, or raise if any is NaN or infinite."""
        means = all_reduce_mean(*values.tolist())
        if not math.isfinite(sum(means)):
            raise self._diverged_error(step)
        return means

    def _diverged_error(self, step: int) -> UserError:
        checkpoint = latest_checkpoint(self.spec.checkpoint_dir)
        remedy = "--learning-rate" + (", or use --dtype float32" if self._scaler.enabled else "")
        return UserError(
            f"Training diverged: the loss is no longer finite at step {step}. Lower {remedy}."
            + (f" The last good model is {checkpoint}." if checkpoint else "")
        )

    def _check_finite(self, history: History) -> None:
        """Raise if the final weights give a NaN or infinite loss.

        No training step uses the last update, so a divergence there would otherwise go unnoticed.
        """
        self.model.graphs.enabled = False
        first_sequence = [Batch(self._mix, range(1))]
        (result,) = self.accumulator.compute_gradient(first_sequence, self.optimizer.zero_grad)
        (loss,) = all_reduce_mean(result.loss.item())
        self.optimizer.zero_grad()
        if not math.isfinite(loss + sum(history.validation[-1][1].values())):
            raise self._diverged_error(self.spec.hyperparams.steps)

    def _weight_checksums(self) -> dict[str, float]:
        state = self.optimizer.state
        return dict(zip(state.weights, all_reduce_mean(*state.checksums().tolist()), strict=True))

    def _check_weights_changed(self, before: dict[str, float]) -> None:
        """Raise if a trainable weight still has its initial value.

        In a run of one step, one changed weight is enough: LoRA's A has no gradient while B is 0.
        """
        unchanged = [name for name, now in self._weight_checksums().items() if now == before[name]]
        if unchanged and (self.spec.hyperparams.steps > 1 or len(unchanged) == len(before)):
            raise UserError(
                f"{len(unchanged)} of the {len(before)} trainable tensors did not change, such as "
                f"{unchanged[0]}. Either the learning rate is too low, or that part of the model "
                "is not used for this text."
            )

    def _record_facts(self, history: History) -> None:
        history.facts |= {
            "dtype": self.spec.dtype,
            "trained_parameters": self._trained_parameters,
            "flops_a_token": self._flops_per_token,
            "micro_batch": self.accumulator.plan.micro_batch_size,
            "recomputed_layers": self.accumulator.plan.checkpointed_layers,
            "compiled": self.accumulator.compiled,
            "cuda_graphs": self.model.graphs.enabled,
            "processes": world_size(),
            "mfu": self._mfu(history.tokens_per_second()),
        }
        history.facts |= self.optimizer.hyperparams.as_results() | self._check_results
        if self.device.type == "cuda":
            history.facts["peak_gib"] = torch.cuda.max_memory_reserved() / 2**30

    def _describe_run(self, first_step: int) -> str:
        hyperparams = self.optimizer.hyperparams
        resuming = f"Resuming from step {first_step:,} of " if first_step else ""
        batch_tokens = hyperparams.batch_size * self.spec.step.context
        return (
            f"{resuming}{hyperparams.steps:,} steps of {batch_tokens:,} tokens in "
            f"{self.spec.dtype}; {'Muon' if hyperparams.muon else 'AdamW'} with learning rate "
            f"{hyperparams.learning_rate:.2g}, weight decay {hyperparams.weight_decay:g}, dropout "
            f"{hyperparams.dropout:g}; {self.accumulator.describe_plan()}"
            + ("; compiling" if self.accumulator.compiled else "")
        )


def _progress_note(metrics: dict[str, float | None]) -> str:
    mfu = f", MFU {metrics['mfu']:.0%}" if metrics["mfu"] else ""
    return f"loss {metrics['loss']:.3f}, {metrics['tokens_a_second']:,.0f} tokens/s{mfu}"
