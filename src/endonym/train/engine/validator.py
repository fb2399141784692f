"""Score the model on held-out data during a run, and choose the weights that the run saves."""

import math

from endonym.model.load import TokenizerBundle
from endonym.train.data.mix import DataMix
from endonym.train.distributed import fsdp
from endonym.train.distributed.collectives import all_reduce_mean
from endonym.train.engine import early_stopping, forgetting
from endonym.train.engine.accumulation import Batch, GradientAccumulator
from endonym.train.engine.metrics import History, MetricsLogger
from endonym.train.engine.model import TrainableModel
from endonym.train.engine.run_spec import RunSpec
from endonym.train.optim.optimizer import Optimizer
from endonym.train.optim.snapshots import load_snapshot, save_snapshot, scale_update
from endonym.train.optim.state import BEST

_MAX_VALIDATIONS = 8


def validation_count(trained_tokens: float, text_bytes: float, sample_tokens: float) -> int:
    """Return the number of validation runs (1-8), limited to about 10% of training time.

    `sample_tokens` are those of held-out pairs and replay data, which need a whole training pass.
    """
    affordable = int(trained_tokens // max(text_bytes + 10 * sample_tokens, 1))
    return min(max(1, affordable), _MAX_VALIDATIONS)


class Validator:
    """Measures held-out text, pairs and replay data. Every process must call each method."""

    def __init__(
        self,
        spec: RunSpec,
        model: TrainableModel,
        accumulator: GradientAccumulator,
        optimizer: Optimizer,
        tokenizer: TokenizerBundle,
    ) -> None:
        self._spec, self._model, self._tokenizer = spec, model, tokenizer
        self._accumulator, self._optimizer = accumulator, optimizer
        self._pairs = spec.open_samples(spec.held_out_pairs, tokenizer.bos_id)
        self._replay = spec.open_samples(
            spec.replay.held_out if spec.replay else {}, tokenizer.bos_id
        )

    def count(self) -> int:
        """Return the number of times to validate after training has started."""
        spec, context = self._spec, self._spec.step.context
        size = sum(len(text) for texts in spec.validation_sets.values() for text in texts)
        sequences = sum(map(len, (self._pairs | self._replay).values()))
        return validation_count(spec.hyperparams.sequences * context, size, sequences * context)

    def validate(self, history: History, logger: MetricsLogger | None) -> None:
        """Add the present weights' scores to the history. Before step 1, only text is scored."""
        spec, has_trained = self._spec, bool(history.losses)
        if self._pairs:
            history.held_out_losses.append(self._measure(self._pairs, None) if has_trained else {})
        if self._replay:
            history.held_out_kl.append(self._measure_kl() if has_trained else {})
            history.held_out_kl_ratio = forgetting.held_out_ratio(history, history.held_out_kl[-1])
        scores = self._model.evaluate(spec.validation_sets, self._tokenizer, spec.step.context)
        fsdp.reshard(self._model)
        bits_per_byte = {name: score.bits_per_byte() for name, score in scores.items()}
        history.validation.append((len(history.losses), bits_per_byte))
        history.bits_by_text.append(
            {name: (-score.logprobs / math.log(2)).tolist() for name, score in scores.items()}
        )
        if logger:
            logger.log_validation(history, spec.english_sets)

    def track_best(self, history: History) -> None:
        """After a validation, keep the weights if they are the best, or start a cooldown."""
        if not self._spec.step.stops_early():
            return
        scores = early_stopping.validation_scores(history, self._spec.english_sets)
        if early_stopping.best_step(scores) == len(history.losses):
            save_snapshot(self._optimizer.state, BEST)
        elif history.cooldown_from is None and early_stopping.is_overfitting(scores):
            history.cooldown_from = len(history.losses)

    def choose_final_weights(self, history: History, logger: MetricsLogger | None) -> None:
        """Go back to the best checkpoint if the last is worse, and keep to the KL limit."""
        spec, state = self._spec, self._optimizer.state
        scores = early_stopping.validation_scores(history, spec.english_sets)
        best = early_stopping.best_step(scores)
        is_overfitted = spec.step.stops_early() and early_stopping.is_overfitting(scores)
        if best and is_overfitted and not self._forgets_too_much(history, best):
            history.facts["kept_step"] = best
            load_snapshot(state, BEST)
            self._validate_again(history, logger)
        if spec.replay:
            history.facts["update_scale"] = forgetting.scale_to_budget(
                max(history.held_out_kl[-1].values()),
                spec.replay.max_kl,
                lambda scale: scale_update(state, scale),
                lambda: max(self._measure_kl().values()),
            )
            if history.facts["update_scale"] < 1:
                self._validate_again(history, logger)

    def _forgets_too_much(self, history: History, step: int) -> bool:
        """Return whether a checkpoint's KL is over the limit, and over that of the last weights.

        Scaling it back to the limit would cost more than the last weights' overfitting does.
        """
        if not self._spec.replay:
            return False
        kl = history.held_out_kl[[at for at, _ in history.validation].index(step)]
        return max(kl.values()) > max(self._spec.replay.max_kl, *history.held_out_kl[-1].values())

    def _validate_again(self, history: History, logger: MetricsLogger | None) -> None:
        """Replace the last validation, so that it describes the weights that will be saved."""
        del history.validation[-1], history.bits_by_text[-1]
        del history.held_out_kl[-1:], history.held_out_losses[-1:]
        self.validate(history, logger)

    def _measure_kl(self) -> dict[str, float]:
        return self._measure(self._replay, kl_weight=1.0)

    def _measure(self, samples: dict[str, DataMix], kl_weight: float | None) -> dict[str, float]:
        """Return each sample's loss, or with a `kl_weight` its KL, in nats per token.

        This runs the training pass and discards its gradient, since that code is already compiled.
        """
        batches = [Batch(mix, range(len(mix)), kl_weight) for mix in samples.values()]
        results = self._accumulator.compute_gradient(batches, self._optimizer.zero_grad)
        self._optimizer.zero_grad()
        means = all_reduce_mean(*(result.loss.item() for result in results))
        return dict(zip(samples, means, strict=True))
