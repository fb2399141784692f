"""The one training loop. Every process of a run goes through it in step."""

import gc
import math
import time
import warnings
from contextlib import ExitStack, closing
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from endonym.model.device import pick_device
from endonym.model.load import load_vocabulary
from endonym.pipeline.environment import release_memory
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import latest_checkpoint
from endonym.pipeline.progress import progress, say, unseen
from endonym.train.distributed import collectives as group
from endonym.train.engine.checkpoints import Checkpoints
from endonym.train.engine.init_model import starting_model
from endonym.train.engine.memory import (
    Fit,
    choose_fit,
    compiles,
    flops_a_token,
    sizes_of,
    update_bytes,
)
from endonym.train.engine.metrics import History, Log, peak_flops
from endonym.train.engine.model import Trainee
from endonym.train.engine.run_spec import Order
from endonym.train.kernels.compile import NOT_COMPILED, cause_of, check_compiler
from endonym.train.kernels.cuda_graphs import Batch
from endonym.train.optim.optimizer import Optimizer

_MOST_VALIDATIONS = 8
_WINS = 48


def train(order: Order, sharing: int) -> History:
    """Train to the end of the mix, from the checkpoint if there is one. `sharing` the cores."""
    device = pick_device(max(1, order.workers // sharing))
    with ExitStack() as stack:
        if device.type == "cuda":
            limit = min(1, (order.step.gpu_memory or math.inf) / torch.cuda.mem_get_info()[1])
            torch.cuda.set_per_process_memory_fraction(float(limit))
            stack.callback(torch.cuda.set_per_process_memory_fraction, 1.0)
            with warnings.catch_warnings(action="ignore"):  # its public form must precede torch
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
            torch.cuda.reset_peak_memory_stats()
        stack.callback(release_memory)
        stack.enter_context(torch.compiler.set_stance("default"))  # undoes `_stop_compiling`
        return Run(order, device).to_the_end()


class Run:
    def __init__(self, order: Order, device: torch.device) -> None:
        self.began = time.monotonic()
        self.order, self.device, step, regime = order, device, order.step, order.regime
        self.vocabulary = load_vocabulary(order.tokenizer)
        self.mix = order.mix(self.vocabulary.start)
        model = starting_model(step, order.origin, self.vocabulary, order.dtype != "float32")
        sizes = sizes_of(model)
        dropout = regime.embedding_dropout, regime.dropout
        self.trainee = Trainee(model, step, order.dtype, dropout, device, order.preferences)
        self.sizes = sizes._replace(whole_logits=not self.trainee.traits.our_head)
        self.flops = flops_a_token(sizes, step)
        can = self.trainee.traits.our_attention and not order.preferences
        self.compiled = compiles(sizes, step, regime, group.size(), can)
        self.warnings: list[str] = []
        self._plan_memory()
        if self.compiled:
            try:
                if group.size() > 1:
                    check_compiler(device)
                self.trainee.use_compiler()
            except Exception as error:
                self._stop_compiling(cause_of(error))
        if group.size() > 1:
            group.share_out(self.trainee)

        self.weights = self.trainee.weights()
        self.trained = sum(weight.numel() for weight in self.weights.values())
        if group.size() == 1:
            self.trainee.use_graphs(update_bytes(step, self.trained))
        half = order.dtype != "float32"
        self.optimizer = Optimizer(
            self.weights, self.trainee.lookups(), regime, half, step.is_lora()
        )
        self._batch, self._counts = lru_cache(1)(self._make_batch), lru_cache(1)(self.mix.counts)
        self.checkpoints = Checkpoints(order, self.trainee, self.optimizer, self.vocabulary)

    def _plan_memory(self) -> None:
        rows = math.ceil(self.order.regime.rows_a_step / group.size())
        self.fit = choose_fit(self.sizes, self.order.step, rows, group.size(), self.compiled)
        self.trainee.recompute(self.fit.recomputed)

    def _stop_compiling(self, cause: str) -> None:
        """Run every compiled function as plain PyTorch from now on, which needs more memory."""
        torch.compiler.set_stance("force_eager")
        self.compiled = False
        self.warnings.append(NOT_COMPILED)
        self.trainee.graphs.start_again()
        self._plan_memory()
        if group.leads():
            say(
                f"  Compiling failed ({cause}). Training goes on uncompiled: {self._fit_in_words()}"
            )

    def to_the_end(self) -> History:
        order, regime = self.order, self.order.regime
        before = self._fingerprints()
        history = self.checkpoints.restore() or History()
        first = len(history.losses)
        with ExitStack() as stack:
            log, advance = None, unseen
            if group.leads():
                caveats = self.trainee.traits.caveats(order.step.is_lora())
                say("\n".join([self._plan_in_words(first), *caveats]))
                log = stack.enter_context(closing(Log(order.logs, first)))
                advance = stack.enter_context(progress("Training", regime.steps, first))
            if not history.bits_by_text:
                history.validation = []  # an older checkpoint's scores were of other texts
                self._validate(history, log)
            validations = self._evenly(self._validations())
            kept = self._evenly(order.step.keep_checkpoints + 1) - {regime.steps}
            self.due = time.monotonic() + 60
            for number in range(first, regime.steps):
                measures = self.take_step(number, history, number == first)
                if log:
                    log.write(number + 1, **measures)
                    advance(note=_note(measures))
                has_won = self._has_won(history)
                if number + 1 in validations or has_won:
                    self._validate(history, log)
                if number + 1 in kept:
                    self.checkpoints.export(order.out / f"checkpoints/step-{number + 1}")
                if has_won:
                    break
        self._note_facts(history)
        self._check_finite(history)
        self._check_moved(before)
        self.checkpoints.keep_only_latest()
        self.checkpoints.export(order.out)
        return history

    def take_step(self, number: int, history: History, is_first: bool) -> dict[str, float | None]:
        """A checkpoint is saved between the gradient and the update, so its loss is known good."""
        regime, started = self.order.regime, time.monotonic()
        rows = regime.rows_in(number)
        measured = torch.stack([self._gradient(rows), self.optimizer.clip()])
        (late,) = group.means(time.monotonic() >= self.due)
        every, saving = self.order.step.checkpoint_every, 0.0
        if not is_first and (number % every == 0 if every else late):
            self._if_finite(measured, number + 1)
            saving = time.monotonic()
            self.checkpoints.save(history)
            saving = time.monotonic() - saving
            self.due = time.monotonic() + max(60, 50 * saving)
        self.optimizer.step(number)
        if coming := regime.rows_in(number + 1):  # while the GPU is busy
            self._batch(coming, coming.start, self.fit.rows)
        loss, norm = self._if_finite(measured, number + 1)  # only now, since it waits for the GPU

        tokens, seconds = len(rows) * self.order.step.context, time.monotonic() - started - saving
        history.losses.append(loss)
        if is_first:
            history.first_step = tokens, seconds
            history.facts["seconds_to_first_step"] = round(time.monotonic() - self.began, 1)
        else:
            history.other_steps = history.other_steps[0] + tokens, history.other_steps[1] + seconds
        return {
            "loss": loss,
            "gradient_norm": norm,
            "learning_rate": regime.learning_rate * regime.share_of_peak(number),
            "tokens_a_second": tokens / seconds,
            "mfu": self._mfu(tokens / seconds),
        }

    def _has_won(self, history: History) -> bool:
        """FTPO stops once enough chosen tokens win, in the last rows that it saw."""
        history.wins = (history.wins + self.trainee.wins)[-_WINS:]
        self.trainee.wins = []
        preferences = self.order.preferences
        return bool(preferences and np.mean(history.wins) >= preferences.stop_at)

    def _gradient(self, rows: range) -> Tensor:
        """Take the step, and take it again in another way if memory or the compiler fails."""
        while True:
            cause = None
            try:
                return self._accumulate(rows)
            except torch.OutOfMemoryError:
                pass
            except Exception as error:  # one that is not the compiler's comes again uncompiled
                if not self.compiled or isinstance(error, torch.distributed.DistError):
                    raise
                cause = cause_of(error)
            self.optimizer.forget_gradient()
            self.trainee.graphs.forget()
            self.trainee.wins = []
            gc.collect()
            if cause:
                group.abandon_pass(self.trainee)
                self._stop_compiling(cause)
            else:
                self._be_thriftier()
                say(f"  Memory ran short, so: {self._fit_in_words()}")

    def _be_thriftier(self) -> None:
        (rows, recomputed), layers = self.fit, self.sizes.layers
        if group.size() > 1 or (self.fit == Fit(1, layers) and not self.trainee.graphs.wanted):
            raise UserError("The GPU's memory ran out. Lower --micro-batch or --context.")
        if recomputed < layers:
            self.fit = Fit(rows, min(layers, recomputed + max(2, layers // 4)))
        elif rows > 1:
            self.fit = Fit(rows // 2, recomputed)
        else:
            self.trainee.graphs.wanted = False
        self.trainee.recompute(self.fit.recomputed)

    def _accumulate(self, rows: range) -> Tensor:
        """All processes take as many passes, of one shape: spare places get rows of no weight."""
        starts = range(rows.start, rows.stop, self.fit.rows * group.size())
        batches = (self._batch(rows, start, self.fit.rows) for start in starts)
        return torch.stack([self.trainee.learn(*batch) for batch in batches]).sum()

    def _make_batch(self, rows: range, start: int, each: int) -> tuple[Batch, int]:
        places = np.arange(each) + start + each * group.rank()
        numbers = np.minimum(places, rows[-1]).tolist()
        shares = (places < rows.stop)[:, None] * group.size() / self._counts(rows)
        return self.trainee.batch_of(self.mix.rows(numbers), numbers, shares), numbers[0]

    def _validate(self, history: History, log: Log | None) -> None:
        scores = self.trainee.scores(self.order.panels, self.vocabulary, self.order.step.context)
        if group.size() > 1:
            self.trainee.reshard()  # type: ignore[operator]
        pooled = {name: found.bits_per_byte() for name, found in scores.items()}
        history.validation.append((len(history.losses), pooled))
        history.bits_by_text.append(
            {name: (-found.logprobs / math.log(2)).tolist() for name, found in scores.items()}
        )
        if log:
            log.validated(history, self.order.english)

    def _validations(self) -> int:
        """So many that they take a tenth of the time at most."""
        size = sum(len(text) for texts in self.order.panels.values() for text in texts)
        affordable = self.order.regime.rows * self.order.step.context // max(size, 1)
        return min(max(1, affordable), _MOST_VALIDATIONS)

    def _evenly(self, count: int) -> set[int]:
        return {math.ceil(self.order.regime.steps * n / count) for n in range(1, count + 1)}

    def _mfu(self, tokens_a_second: float) -> float | None:
        peak = peak_flops(self.device)
        return peak and tokens_a_second * self.flops / peak / group.size()

    def _if_finite(self, measured: Tensor, step: int) -> list[float]:
        values = group.means(*measured.tolist())
        if not math.isfinite(sum(values)):
            raise self._not_finite(step)
        return values

    def _not_finite(self, step: int) -> UserError:
        good = latest_checkpoint(self.order.checkpoint)
        return UserError(
            f"The loss is no longer finite at step {step}. Lower --learning-rate."
            + (f" The last good model is {good}." if good else "")
        )

    def _check_finite(self, history: History) -> None:
        """No gradient has tried the last update yet."""
        self.trainee.graphs.wanted = False
        (loss,) = group.means(self._gradient(range(1)).item())
        self.optimizer.forget_gradient()
        if not math.isfinite(loss + sum(history.validation[-1][1].values())):
            raise self._not_finite(self.order.regime.steps)

    def _fingerprints(self) -> list[float]:
        return group.means(*self.optimizer.fingerprints().tolist())

    def _check_moved(self, before: list[float]) -> None:
        """LoRA's first factors have no gradient until its second ones have left zero."""
        pairs = zip(self.weights, before, self._fingerprints(), strict=True)
        still = [name for name, then, now in pairs if then == now]
        if still and (self.order.regime.steps > 1 or len(still) == len(before)):
            raise UserError(
                f"{len(still)} of {len(before)} trained tensors did not move, such as {still[0]}. "
                "The learning rate is too low, or the text does not reach that part of the model."
            )

    def _note_facts(self, history: History) -> None:
        history.facts |= {
            "dtype": self.order.dtype,
            "trained_parameters": self.trained,
            "flops_a_token": self.flops,
            "micro_batch": self.fit.rows,
            "recomputed_layers": self.fit.recomputed,
            "compiled": self.compiled,
            "cuda_graphs": self.trainee.graphs.wanted,
            "processes": group.size(),
            "mfu": self._mfu(history.tokens_a_second()),
        }
        if self.device.type == "cuda":
            history.facts["peak_gib"] = torch.cuda.max_memory_reserved() / 2**30
        history.warnings = self.trainee.traits.caveats(self.order.step.is_lora()) + self.warnings

    def _plan_in_words(self, first: int) -> str:
        regime = self.order.regime
        going_on = f"Going on from step {first:,} of " if first else ""
        return (
            f"{going_on}{regime.steps:,} steps of {regime.rows_a_step * self.order.step.context:,} "
            f"tokens in {self.order.dtype}, by {'Muon' if regime.muon else 'AdamW'} at "
            f"{regime.learning_rate:.2g}, weight decay {regime.weight_decay:g}, dropout "
            f"{regime.dropout:g}; {self._fit_in_words()}{'; compiling' if self.compiled else ''}"
        )

    def _fit_in_words(self) -> str:
        return f"{self.fit.rows:,} rows at once, {self.fit.recomputed} layers recomputed"


def _note(measures: dict[str, float | None]) -> str:
    used = f", MFU {measures['mfu']:.0%}" if measures["mfu"] else ""
    return f"loss {measures['loss']:.3f}, {measures['tokens_a_second']:,.0f} tokens/s{used}"
