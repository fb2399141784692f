"""The quality classifier: an encoder with a regression head, trained on the teacher's scores."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers

from endonym.model.device import has_fast_bfloat16, pick_device
from endonym.model.load import explain_load_errors, pretrained_kwargs
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source
from endonym.quality.steps import Quality

_BATCH_SIZE = 16
_BATCHES_PER_BUCKET = 16  # These are drawn together and sorted by length, to reduce padding.
_INFERENCE_BATCH_TOKENS = {"cuda": 2**16, "cpu": 2**11}


class QualityClassifier:
    """A BERT-style encoder that predicts one score for a text."""

    def __init__(self, source: Source, context: int, workers: int, seed: int = 0) -> None:
        """Load an encoder, which gets a new head, or a classifier that was saved earlier."""
        torch.manual_seed(seed)
        self._device, load_arguments = pick_device(workers), pretrained_kwargs(source)
        transformers.logging.set_verbosity_error()  # It would warn that the new head is untrained.
        with explain_load_errors(source):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(**load_arguments)
            model, loading_info = transformers.AutoModelForSequenceClassification.from_pretrained(
                **load_arguments, num_labels=1, dtype=torch.float32, output_loading_info=True
            )
        for name in loading_info["missing_keys"]:
            if name.startswith(f"{model.base_model_prefix}.") and "pooler" not in name:
                raise UserError(
                    f"{source.name} lacks some of its weights, such as {name}. "
                    "Name a complete model as --encoder."
                )
        self._model = model.to(self._device).eval()
        layers = (module for module in model.modules() if isinstance(module, torch.nn.Linear))
        self._head = next(layer for layer in layers if layer.out_features == 1)
        if self._head.bias is None:
            raise UserError(f"{source.name} is not an encoder such as BERT. Name one as --encoder.")
        # Run the head in float32. bfloat16 allows only a few hundred distinct scores, which would
        # cause ties at the threshold.
        self._head.register_forward_hook(
            lambda head, inputs, _: (inputs[0].float() * head.weight).sum(-1, True) + head.bias
        )
        self._tokenizer.model_max_length = min(context, self._tokenizer.model_max_length)

    def fit(self, texts: Sequence[str], scores: Sequence[float], step: Quality) -> None:
        """Fine-tune with mean squared error on standardised scores, then rescale the head.

        The embeddings are frozen: they are most of the weights, and few of their rows are used.
        """
        mean, std = float(np.mean(scores)), float(np.std(scores))
        targets = (torch.tensor(scores) - mean).div(std).float().to(self._device)
        token_ids, rng = self._tokenize(texts), Random(step.seed)
        self._model.train().get_input_embeddings().requires_grad_(False)
        weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, step.learning_rate, fused=True)
        batches = [batch for _ in range(step.epochs) for batch in _epoch_batches(token_ids, rng)]
        # The learning-rate schedule is 10% warmup, then linear decay.
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, math.ceil(len(batches) / 10), len(batches)
        )
        with progress("Training the classifier", len(batches)) as advance:
            for batch in batches:
                predictions = self._forward([token_ids[index] for index in batch])
                (predictions - targets[batch]).square().sum().div(_BATCH_SIZE).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                advance()
        self._model.eval()
        self._head.weight.data.mul_(std)
        self._head.bias.data.mul_(std).add_(mean)

    @torch.no_grad()
    def predict(self, texts: Sequence[str]) -> np.ndarray:
        """Return a score for each text, shape `(N,)`. Texts of similar length are batched."""
        token_ids = self._tokenize(texts)
        order = sorted(range(len(token_ids)), key=lambda index: -len(token_ids[index]))
        scores, start = [], 0
        while start < len(order):
            longest = len(token_ids[order[start]])
            batch_size = max(1, _INFERENCE_BATCH_TOKENS[self._device.type] // longest)
            batch = order[start : start + batch_size]
            scores.append(self._forward([token_ids[index] for index in batch]))
            start += len(batch)
        return torch.cat(scores).cpu().numpy()[np.argsort(order)]

    def save(self, folder: Path) -> None:
        """Save the model and its tokenizer in the standard transformers format."""
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), truncation=True)["input_ids"]

    def _forward(self, token_ids: list[list[int]]) -> torch.Tensor:
        """Pad a batch to `(B, T)`, and return its scores, shape `(B,)`."""
        batch = self._tokenizer.pad({"input_ids": token_ids}, return_tensors="pt").to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, has_fast_bfloat16(self._device)):
            return self._model(**batch).logits[:, 0].float()


def _epoch_batches(token_ids: list[list[int]], rng: Random) -> Iterator[list[int]]:
    """Yield one shuffled epoch as batches of indices, each of texts of similar length."""
    order = rng.sample(range(len(token_ids)), len(token_ids))
    bucket_size = _BATCH_SIZE * _BATCHES_PER_BUCKET
    for start in range(0, len(order), bucket_size):
        bucket = sorted(order[start : start + bucket_size], key=lambda index: len(token_ids[index]))
        batches = [bucket[i : i + _BATCH_SIZE] for i in range(0, len(bucket), _BATCH_SIZE)]
        yield from rng.sample(batches, len(batches))
