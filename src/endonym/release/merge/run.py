"""`merge`: one whole model from a base and its changes, a few rows at a time."""

import math
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from endonym.model.adapters import HEAD, Adapter, changed, folder_of, rounded, stack_of
from endonym.model.load import ends_in, load_config, load_vocabulary
from endonym.model.safetensors_io import DTYPES, Stored, tensors_in, write_tensors
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source
from endonym.release.merge.verify import Gain
from endonym.release.merge.weights import blend, lineage_of
from endonym.release.steps import Merge

ENOUGH = 0.95
_CHECKED_UP_TO = 1_200_000_000  # parameters, which in float32 leave room in 8 GB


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
    latest = max(models, key=_seniority) if len(models) > 1 else models[0]
    config = load_config(latest)
    _untie_if_need_be(parts, config)
    shapes = [{key: tensor.shape for key, tensor in part.stored.items()} for part in parts]
    words = [load_vocabulary(part.source).plain.get_vocab() for part in parts if len(parts) > 1]
    if any(one != shapes[0] for one in shapes) or any(one != words[0] for one in words):
        raise UserError("These models differ in their shapes or their tokenizers.")
    sizes = {tensor.key: math.prod(tensor.shape) for tensor in parts[0].stored.values()}
    is_half = parts[0].stored[max(sizes, key=sizes.__getitem__)].dtype == "BF16"
    dtype = {"float32": "F32", "bfloat16": "BF16"}.get(step.dtype, "BF16" if is_half else "F32")
    _save_the_rest(latest, parts[0].root, job.out)
    in_weights = _write(parts, config, dtype, job)

    parameters = sum(map(math.prod, shapes[0].values()))
    results = {"parameters": parameters, "blend": {part.source.name: part.share for part in parts}}
    checks = step.check == "always" or (step.check == "auto" and parameters <= _CHECKED_UP_TO)
    kept, tables = "its gain was not checked", []
    if checks and len(parts) == 1 and parts[0].adapters:
        gain = Gain(parts[0].root, parts[0].source, job)
        if (share := gain.kept()) < ENOUGH and step.dtype == "auto" and dtype != "F32":
            say(f"In bfloat16 it keeps {share:.0%} of the gain, so it is written in float32.")
            _write(parts, config, dtype := "F32", job)
            share = gain.kept()
        if share < ENOUGH:
            raise UserError(
                f"The merged model keeps only {share:.0%} of the gain. Use --dtype float32."
            )
        results["kept"], tables = share, [gain.table()]
        kept = f"it keeps {share:.1%} of the adapter's {gain.what}"
    elif len(parts) == 1 and parts[0].adapters and dtype != "F32":
        if in_weights < ENOUGH and step.dtype == "auto":
            say(
                f"In bfloat16 it keeps {in_weights:.0%} of the change, so it is written in float32."
            )
            in_weights = _write(parts, config, dtype := "F32", job)
        kept = f"its weights keep {in_weights:.1%} of the adapter's change, and {kept}"
    results["dtype"] = name = str(DTYPES[dtype]).removeprefix("torch.")
    return Outcome(
        summary=f"a model of {parameters:,} parameters in {name}; {kept}",
        tables=tables,
        licenses=sorted({n for m in models if m.manifest for n in m.manifest.licenses}),
        results=results,
    )


def _seniority(model: Source) -> tuple[bool, int]:
    """The template is that of the chat model with the most ancestors, whatever the order."""
    return bool(load_vocabulary(model).saved.chat_template), len(list(lineage_of(model)))


def _save_the_rest(latest: Source, root: Source, out: Path) -> None:
    vocabulary = load_vocabulary(latest)
    vocabulary.saved.save_pretrained(out)
    ends, start = (
        list(dict.fromkeys([vocabulary.end, *ends_in(latest)])),
        vocabulary.saved.bos_token_id,
    )
    transformers.GenerationConfig(eos_token_id=ends, bos_token_id=start).save_pretrained(out)
    for extra in folder_of(root).glob("*processor_config.json"):
        shutil.copyfile(extra, out / extra.name)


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


def _write(parts: list[_Part], config: Any, dtype: str, job: Job) -> float:
    """Write the model, and return the fraction of a lone adapter's change that rounding kept.

    That is the projection of the written change on the exact one. What nothing changes is copied.
    """
    written_change = exact_change = 0.0
    first, chance = parts[0], torch.Generator().manual_seed(0)
    one_root = len({part.root.digest for part in parts}) == 1

    def changes(key: str) -> bool:
        is_named = any(key in part.names for part in parts)
        narrows = first.stored[key].dtype == "F32" != dtype and len(first.stored[key].shape) > 1
        is_float = DTYPES[first.stored[key].dtype].is_floating_point
        return is_float and (is_named or narrows or not one_root)

    def make(key: str, rows: slice) -> Tensor:
        nonlocal written_change, exact_change
        if not changes(key):
            return first.stored[key].read(rows)
        total = torch.stack([part.rows(key, rows) * part.share for part in parts]).sum(0)
        if not total.isfinite().all():
            raise UserError(f"The merged {key} is not finite.")
        written = rounded(total, DTYPES[dtype], chance)
        if len(parts) == 1 and dtype != "F32":
            base = first.stored[key].read(rows)
            change = total.sub_(base)
            written_change += float(written.float().sub_(base).mul_(change).sum())
            exact_change += float(change.square_().sum())
        return written

    tensors: dict[str, Stored] = {
        k: t._replace(dtype=dtype) if changes(k) else t for k, t in first.stored.items()
    }
    write_tensors(job.out / "model.safetensors", tensors, make)
    config.dtype = config.get_text_config().dtype = DTYPES[dtype]
    config.save_pretrained(job.out)
    return written_change / exact_change if exact_change else 1.0
