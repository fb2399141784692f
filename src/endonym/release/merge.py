"""`merge`: one whole model from a base and its changes, a few rows at a time."""

import gc
import math
import shutil
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from endonym.data.corpus import open_corpus
from endonym.data.sampling import sample
from endonym.model.adapters import HEAD, Adapter, changed, folder_of, rounded, stack_of
from endonym.model.load import ends_in, load_config, load_vocabulary
from endonym.model.score import Scores
from endonym.model.session import opened
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say, unseen
from endonym.pipeline.sources import Source
from endonym.release.blend import blend
from endonym.release.steps import Merge
from endonym.release.tensors import DTYPES, Stored, tensors_in, write_tensors
from endonym.text.english import built_in_english

ENOUGH = 0.95
_CHECKED_UP_TO = 1_200_000_000  # parameters, which in float32 leave room in 8 GB
_CHECK_BYTES = 30_000


class _Part:
    """One model of the blend."""

    def __init__(self, share: float, source: Source) -> None:
        self.share, self.source = share, source
        self.root, adapters = stack_of(source)
        self.adapters, self.stored = list(map(Adapter, adapters)), tensors_in(folder_of(self.root))
        keys = {_bare(key): key for key in self.stored} | {_bare(HEAD): HEAD}
        names = {name for one in self.adapters for name in (*one.adapted, *one.replaced)}
        for name in (name for name in names if _bare(name) not in keys):
            raise UserError(f"{source.name} changes {name}, which {self.root.name} has not.")
        self.names = {keys[_bare(name)]: name for name in names}
        """What the adapters call each tensor that they change."""

    def rows(self, key: str, rows: slice) -> Tensor:
        return changed(self.adapters, self.names.get(key, key), self.stored[key].read(rows), rows)


def merge(step: Merge, job: Job) -> Outcome:
    torch.set_num_threads(job.workers)
    models = job.sources["models"]
    parts = [_Part(*pair) for pair in blend(models, step.weights, step.average)]
    # The template is that of the latest chat model, whatever the order.
    latest = max(
        models,
        key=lambda m: (
            bool(load_vocabulary(m).saved.chat_template),
            m.manifest.finished if m.manifest else "",
        ),
    )
    config, vocabulary = load_config(latest), load_vocabulary(latest)
    _untie_if_need_be(parts, config)
    shapes = [{key: tensor.shape for key, tensor in part.stored.items()} for part in parts]
    words = [load_vocabulary(part.source).plain.get_vocab() for part in parts]
    if any(one != shapes[0] for one in shapes) or any(one != words[0] for one in words):
        raise UserError("These models differ in their shapes or their tokenizers.")
    stored = parts[0].stored
    is_half = max(stored.values(), key=lambda tensor: math.prod(tensor.shape)).dtype == "BF16"
    dtype = {"float32": "F32", "bfloat16": "BF16"}.get(step.dtype, "BF16" if is_half else "F32")

    vocabulary.saved.save_pretrained(job.out)
    ends = list(dict.fromkeys([vocabulary.end, *ends_in(latest)]))
    transformers.GenerationConfig(
        eos_token_id=ends, bos_token_id=vocabulary.saved.bos_token_id
    ).save_pretrained(job.out)
    for extra in folder_of(parts[0].root).glob("*processor_config.json"):
        shutil.copyfile(extra, job.out / extra.name)
    _write(parts, config, dtype, job)
    parameters = sum(math.prod(tensor.shape) for tensor in stored.values())
    outcome = Outcome(
        summary="", licenses=sorted({n for m in models if m.manifest for n in m.manifest.licenses})
    )
    outcome.results = {
        "parameters": parameters,
        "blend": {part.source.name: part.share for part in parts},
    }
    checks = step.check == "always" or (step.check == "auto" and parameters <= _CHECKED_UP_TO)
    kept = "it was not run, to see how much of the gain it keeps"
    if checks and len(parts) == 1 and parts[0].adapters:
        check = _Check(parts[0], job)
        if (share := check.kept()) < ENOUGH and step.dtype == "auto" and dtype != "F32":
            say(f"In bfloat16 it keeps {share:.0%} of the gain, so it is written in float32.")
            _write(parts, config, dtype := "F32", job)
            share = check.kept()
        if share < ENOUGH:
            raise UserError(
                f"The merged model keeps {share:.0%} of the adapter's gain, in {DTYPES[dtype]}. "
                "Use --dtype float32."
            )
        outcome.results["kept"], outcome.tables = share, [check.table()]
        kept = f"it keeps {share:.1%} of the adapter's {check.what}"
    outcome.results["dtype"] = name = str(DTYPES[dtype]).removeprefix("torch.")
    outcome.summary = f"a model of {parameters:,} parameters in {name}; {kept}"
    return outcome


def _bare(name: str) -> tuple[str, ...]:
    """Files and running models wrap the same tensor in different ways."""
    return tuple(part for part in name.split(".") if part not in ("model", "transformer"))


def _untie_if_need_be(parts: list[_Part], config: Any) -> None:
    """An adapter on the output head, as FTPO's, parts it from the embeddings."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    table = model.get_input_embeddings().weight
    name = next(name for name, weight in model.named_parameters() if weight is table)
    is_tied = model.get_output_embeddings().weight is table
    differ = len({HEAD in part.stored for part in parts}) > 1
    if differ or (is_tied and any(one.unties(name) for part in parts for one in part.adapters)):
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        for part in parts:
            embeddings = next(t for key, t in part.stored.items() if _bare(key) == _bare(name))
            part.stored.setdefault(HEAD, embeddings)


def _write(parts: list[_Part], config: Any, dtype: str, job: Job) -> None:
    """What nothing changes is copied as it is."""
    first, chance = parts[0], torch.Generator().manual_seed(0)
    one_root = len({part.root.digest for part in parts}) == 1

    def changes(key: str) -> bool:
        is_named = any(key in part.names for part in parts)
        narrows = first.stored[key].dtype == "F32" != dtype and len(first.stored[key].shape) > 1
        is_float = DTYPES[first.stored[key].dtype].is_floating_point
        return is_float and (is_named or narrows or not one_root)

    def make(key: str, rows: slice) -> Tensor:
        if not changes(key):
            return first.stored[key].read(rows)
        total = torch.stack([part.rows(key, rows) * part.share for part in parts]).sum(0)
        if not total.isfinite().all():
            raise UserError(f"The merged {key} is not finite.")
        return rounded(total, DTYPES[dtype], chance)

    tensors: dict[str, Stored] = {
        k: t._replace(dtype=dtype) if changes(k) else t for k, t in first.stored.items()
    }
    write_tensors(job.out / "model.safetensors", tensors, make)
    config.dtype = config.get_text_config().dtype = DTYPES[dtype]
    config.save_pretrained(job.out)


class _Check:
    """Runs the base, the adapter on it and the merged model, one after another."""

    def __init__(self, part: _Part, job: Job) -> None:
        self._job, self._texts = job, built_in_english()
        self._has_text = bool(job.sources["validation"])
        self.what = "gain" if self._has_text else "effect on built-in English"
        if self._has_text:
            tables = sample(open_corpus(job, job.sources["validation"], whole=True), _CHECK_BYTES)
            self._texts = [text for table in tables for text in table["text"].to_pylist()]
        self._scores = {
            "base": self._score(part.root),
            "with the adapter": self._score(part.source),
        }

    def kept(self) -> float:
        """On text that the adapter does not help, it is the share of each text's change."""
        self._scores["merged"] = self._score(Source("the merged model", self._job.out, {}, ""))
        base, live, merged = (scores.logprobs for scores in self._scores.values())
        weights = np.ones(len(base)) if self._has_text and (live - base).sum() > 0 else live - base
        whole = weights @ (live - base)
        return float(weights @ (merged - base) / whole) if whole else 1.0

    def table(self) -> Table:
        rows: list[list[Any]] = [[name, one.bits_per_byte()] for name, one in self._scores.items()]
        return Table(title="The check", columns=["model", "bits per byte"], rows=rows)

    def _score(self, source: Source) -> Scores:
        gc.collect()  # the model before
        with opened(source, self._job.workers, self._job.scratch, "float32") as session:
            scorer = session.scorer._replace(cache=None, context=min(session.scorer.context, 512))
            return scorer.texts(self._texts, unseen)
