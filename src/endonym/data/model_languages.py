"""Find the languages that a model was adapted to, from the manifests of the steps behind it."""

from typing import NamedTuple

from endonym.data.pairs import ENGLISH
from endonym.pipeline.lineage import COMPARISON_FIELDS, lineage
from endonym.pipeline.sources import Source


class ModelLanguages(NamedTuple):
    """What a model translates between, as ISO 639-3 codes."""

    adapted: tuple[str, ...] = ()
    """The languages that it was adapted to. English is never one, since every base knows it."""
    other: str = ENGLISH
    """The language on the other side of its translation pairs."""


def model_languages(source: Source) -> ModelLanguages:
    """Return a model's languages. An export records them, so its folder alone is enough."""
    if not source.manifest:
        return ModelLanguages()
    manifests = [entry.manifest for entry in lineage([source], [*COMPARISON_FIELDS, "replay"])]
    others = [
        record.get("other_language")
        for manifest in reversed(manifests)
        for record in (manifest.results, manifest.settings)
    ]
    other = next(filter(None, others), ENGLISH)
    if source.manifest.kind == "export":
        results = source.manifest.results
        codes = results.get("adapted_languages", results.get("languages", ()))
    else:
        codes = [manifest.settings.get("language") for manifest in manifests]
        codes += [code for manifest in manifests for code in manifest.results.get("languages", ())]
    adapted = (code for code in dict.fromkeys(codes) if code and code not in (ENGLISH, other))
    return ModelLanguages(tuple(adapted), other)
