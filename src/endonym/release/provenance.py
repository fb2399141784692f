"""What a model's or a data set's history says of it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from endonym.data.scores import Evaluation
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_file
from endonym.pipeline.lineage import Entry, lineage
from endonym.pipeline.manifest import Input
from endonym.pipeline.sources import Source

UNSTATED = "other"
TRAINING = ("train", "sft", "ftpo")
_NOT_LEARNED = "validation", "against", "reference", "like", "unlike"


def made_from(source: Source) -> list[Entry]:
    """The steps behind it, without those that it was only measured or checked by."""
    return lineage([source], _NOT_LEARNED) if source.artifact else []


def of_kind(entries: list[Entry], *kinds: str) -> Iterator[Entry]:
    return (entry for entry in entries if entry.manifest.kind in kinds)


def evaluations_in(entries: list[Entry]) -> list[Evaluation]:
    return [Evaluation.model_validate(e.manifest.results) for e in of_kind(entries, "eval")]


def hub_base(entries: list[Entry]) -> Input | None:
    """The published model that it all began from."""
    makers = of_kind(entries, *TRAINING, "tokenizer extend", "merge", "export")
    inputs = (one for entry in makers for one in entry.manifest.inputs)
    return next(
        (one for one in inputs if one.field in ("base", "model", "models") and not one.path), None
    )


def base_license(entries: list[Entry], source: Source) -> str:
    """As its card on the Hub states it."""
    from huggingface_hub import metadata_load

    base: Any = source if source.on_hub else hub_base(entries)
    with suppress(UserError, ValueError):
        card = metadata_load(hub_file(base.name, "README.md", base.digest)) if base else None
        return str((card or {}).get("license", UNSTATED))
    return UNSTATED


def languages_in(entries: list[Entry]) -> list[str]:
    found = [entry.manifest.settings.get("language") for entry in entries]
    found += [code for entry in entries for code in entry.manifest.results.get("languages", ())]
    found += ["eng" for _ in of_kind(entries, "rehearse")]
    return list(dict.fromkeys(filter(None, found)))
