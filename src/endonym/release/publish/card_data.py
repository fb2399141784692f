"""The Data section of a card: each source with its amount, its licence and who wrote it."""

from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from endonym.client.settings import public_name
from endonym.data.benchmark_items import read_rows
from endonym.data.composition import COLUMNS, Composition, Origin, rehearsers_behind
from endonym.data.corpus import GENERATED, files_of
from endonym.data.documents import read_documents
from endonym.data.read_options import Reading
from endonym.data.shards import Shard
from endonym.pipeline.ancestry import TrainingRun, Unavailable, ancestry
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Table
from endonym.pipeline.markdown import plain, tabled
from endonym.pipeline.sources import Source


class Contents(NamedTuple):
    """What a model was trained on, or what a data set holds."""

    markdown: str
    licenses: list[str]
    has_unlicensed: bool


def contents_of_model(model: Source) -> Contents:
    """Describe the data of every training run behind a model."""
    runs, lost = ancestry(model)
    parts, origins, has_gaps = [], list[Origin](), bool(lost)
    for run in runs:
        composition, gaps = _composition_of(run)
        origins += composition.amounts
        has_gaps |= bool(gaps)
        told = f"**{plain(run.folder.name)}** (`{run.kind}`) "
        if "data" in run.results:
            told += "was trained on the following. Tokens count every repeat"
            told += ", and only the replies of a conversation." if run.kind == "sft" else "."
        else:
            told += f"drew {run.results.get('tokens', 0):,} tokens from the following."
        parts += [told, _table(composition), *map(plain, gaps)]
    parts += [
        f"It is also made from {plain(name)}, which has been deleted, moved or changed, so the "
        "data of that model cannot be listed."
        for name in lost
    ]
    # A manifest's licences cover more than was trained on, such as a split's test set.
    more = model.manifest.licenses if has_gaps and model.manifest else []
    return _contents(parts or ["endonym did not train it."], origins, more)


def contents_of_data_set(source: Source, splits: list[str]) -> Contents:
    """Describe each split of a corpus, or the rows that a teacher step wrote."""
    parts, origins = [], list[Origin]()
    for split in splits:
        composition = Composition()
        if GENERATED in source.files:
            _add_rows(composition, source, "rows", None)
        else:
            rehearsers = rehearsers_behind([source])
            for name in source.files:
                if name.startswith((f"{split}/data/", "data/")):
                    composition.add_documents(
                        Shard(source.path / name, 0).read(COLUMNS), rehearsers
                    )
        origins += composition.amounts
        parts += [f"**{plain(split)}**" * (len(splits) > 1), _table(composition)]
    return _contents(parts, origins, [])


def _contents(parts: list[str], origins: list[Origin], more_licenses: list[str]) -> Contents:
    licenses = {origin.license for origin in origins if origin.license} | set(more_licenses)
    has_unlicensed = any(not origin.license for origin in origins)
    return Contents("\n\n".join(filter(None, parts)), sorted(licenses), has_unlicensed)


def _composition_of(run: TrainingRun) -> tuple[Composition, list[str]]:
    """Return a run's data, and a sentence for each input that cannot be described.

    Older manifests do not record it, so their inputs are counted again where they still exist.
    """
    composition, gaps = Composition(), list[str]()
    if "data" in run.results:
        composition.add_stored(run.results["data"])
        return composition, gaps
    for record in run.trained_inputs():
        try:
            source = run.find(record)
            if record.field == "conversations":
                _add_rows(composition, source, "conversations", run.settings.get("limit"))
            elif record.field == "loops" and source.manifest:
                base = next(one.name for one in run.inputs if one.field == "base")
                origin = Origin.of_loops(source, base)
                composition.add(origin, source.manifest.results["rows"])
            else:
                _add_corpus(composition, source)
        except (Unavailable, UserError) as error:
            why = error if isinstance(error, Unavailable) else "can no longer be read"
            gaps.append(f"It was trained on {record.name}, which {why}, so it is not counted here.")
    return composition, gaps


def _add_rows(composition: Composition, source: Source, unit: str, limit: int | None) -> None:
    for row in islice(read_rows(source), limit):
        composition.add(Origin.of_row(row.fields, source.name, unit), 1)


def _add_corpus(composition: Composition, source: Source) -> None:
    rehearsers = rehearsers_behind([source])
    for piece in files_of(source):
        for found in read_documents(piece, Reading()):
            if isinstance(found, pa.Table):
                composition.add_documents(found.select(COLUMNS), rehearsers)


def _table(composition: Composition) -> str:
    lines = composition.stored()
    has_tokens = any(line["tokens"] for line in lines)
    rows: list[list[Any]] = [
        [
            public_name(line["source"]),
            line["license"] or "not stated",
            f"{line['rows']:,} {line['unit'].removesuffix('s' * (line['rows'] == 1))}",
            *[line["tokens"]] * has_tokens,
            f"machine-made by {public_name(line['machine'])}" if line["machine"] else "",
        ]
        for line in lines
    ]
    columns = ["source", "licence", "amount", *["tokens"] * has_tokens, "note"]
    return tabled(Table(title="", columns=columns, rows=rows))
