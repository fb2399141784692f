"""An encoder with one output, which learns the teacher's scores."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
import transformers

from endonym.model.device import has_fast_bfloat16, pick_device
from endonym.model.load import address_of, loading
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source
from endonym.quality.steps import Quality

_BATCH = 16
_ALIKE = 16  # batches that are drawn together and then sorted by length
_TOKENS = {"cuda": 2**16, "cpu": 2**11}  # in a batch that is only scored


class Classifier:
    def __init__(self, source: Source, context: int, workers: int, seed: int = 0) -> None:
        torch.manual_seed(seed)
        self._device, address = pick_device(workers), address_of(source)
        transformers.logging.set_verbosity_error()  # or it reports that the new head is new
        with loading(source):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(**address)
            model, found = transformers.AutoModelForSequenceClassification.from_pretrained(
                **address, num_labels=1, dtype=torch.float32, output_loading_info=True
            )
        body = f"{model.base_model_prefix}."
        for name in (n for n in found["missing_keys"] if n.startswith(body) and "pooler" not in n):
            raise UserError(f"{source.name} lacks some of its weights, such as {name}.")
        self._model = model.to(self._device).eval()
        layers = (module for module in model.modules() if isinstance(module, torch.nn.Linear))
        self._head = next(layer for layer in layers if layer.out_features == 1)
        if self._head.bias is None:
            raise UserError(f"{source.name} is not an encoder such as BERT.")
        # In bfloat16 there would be only a few hundred scores, and so ties at the cut.
        self._head.register_forward_hook(
            lambda head, given, _: (given[0].float() * head.weight).sum(-1, True) + head.bias
        )
        self._tokenizer.model_max_length = min(context, self._tokenizer.model_max_length)

    def learn(self, texts: Sequence[str], scores: Sequence[float], step: Quality) -> None:
        """The head learns how far a score is from the mean, in deviations, and is then rescaled.

        The table of embeddings stays: it is most of the weights, and few of its rows are seen.
        """
        mean, deviation = float(np.mean(scores)), float(np.std(scores))
        wanted = (torch.tensor(scores) - mean).div(deviation).float().to(self._device)
        ids, chance = self._ids(texts), Random(step.seed)
        self._model.train().get_input_embeddings().requires_grad_(False)
        weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, step.learning_rate, fused=True)
        batches = [batch for _ in range(step.epochs) for batch in _shuffled(ids, chance)]
        schedule = transformers.get_linear_schedule_with_warmup(
            optimizer, math.ceil(len(batches) / 10), len(batches)
        )
        with progress("Learning", len(batches)) as advance:
            for batch in batches:
                found = self._forward([ids[at] for at in batch])
                (found - wanted[batch]).square().sum().div(_BATCH).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                advance()
        self._model.eval()
        self._head.weight.data.mul_(deviation)
        self._head.bias.data.mul_(deviation).add_(mean)

    @torch.no_grad()
    def scores(self, texts: Sequence[str]) -> np.ndarray:
        ids = self._ids(texts)
        order = sorted(range(len(ids)), key=lambda at: -len(ids[at]))
        found, done = [], 0
        while done < len(order):
            some = order[done : done + max(1, _TOKENS[self._device.type] // len(ids[order[done]]))]
            found.append(self._forward([ids[at] for at in some]))
            done += len(some)
        return torch.cat(found).cpu().numpy()[np.argsort(order)]

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer(list(texts), truncation=True)["input_ids"]

    def _forward(self, ids: list[list[int]]) -> Any:
        batch = self._tokenizer.pad({"input_ids": ids}, return_tensors="pt").to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, has_fast_bfloat16(self._device)):
            return self._model(**batch).logits[:, 0].float()


def _shuffled(ids: list[list[int]], chance: Random) -> Iterator[list[int]]:
    """One epoch, in batches of like lengths."""
    order = chance.sample(range(len(ids)), len(ids))
    for start in range(0, len(order), _BATCH * _ALIKE):
        some = sorted(order[start : start + _BATCH * _ALIKE], key=lambda at: len(ids[at]))
        batches = [some[at : at + _BATCH] for at in range(0, len(some), _BATCH)]
        yield from chance.sample(batches, len(batches))
