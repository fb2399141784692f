"""Write an export's README, for someone who has a laptop and has never used endonym.

It is handed to other people, so it names no file, source or prompt of the training run.
"""

import shlex
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from endonym.data.model_languages import ModelLanguages
from endonym.forecast.units import format_bytes
from endonym.pipeline.licenses import LicenseTerms, classify_license
from endonym.pipeline.lineage import LineageEntry
from endonym.pipeline.markdown import escape_markdown
from endonym.pipeline.privacy import mask_for_sharing
from endonym.release.gguf.naming import ollama_name
from endonym.release.provenance import UNSTATED_LICENSE
from endonym.release.steps import Export
from endonym.text.languages import language_name
from endonym.text.translation_prompt import translation_request


def build_readme(
    step: Export,
    results: dict[str, Any],
    base: str | None,
    history: Sequence[LineageEntry],
    data_licenses: Sequence[str],
) -> str:
    """Return the README of the export whose manifest will hold `results`."""
    environment = Environment(
        loader=PackageLoader("endonym.release.gguf", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": lambda text: escape_markdown(mask_for_sharing(text)),
        "size": format_bytes,
        "shell": shlex.quote,
    }
    languages = ModelLanguages(tuple(results["adapted_languages"]), results["other_language"])
    targets = [*languages.adapted, languages.other] if languages.adapted else []
    inputs = (record for entry in history for record in entry.manifest.inputs)
    return environment.get_template("readme.jinja").render(
        results,
        step=step,
        base=base,
        ollama_name=ollama_name(results["name"]),
        language_names=list(map(language_name, languages.adapted)),
        requests=[translation_request("YOUR TEXT", code) for code in targets],
        has_pairs=any(record.field == "pairs" for record in inputs),
        has_license=results["license"] != UNSTATED_LICENSE,
        data_licenses=data_licenses,
        has_conditions=any(classify_license(n) is not LicenseTerms.OPEN for n in data_licenses),
    )
