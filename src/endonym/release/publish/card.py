"""A model's or a data set's card: its data, licences, scores and recipe."""

import json
from collections.abc import Iterator
from typing import Any

from endonym.client.settings import public_name
from endonym.data.corpus import GENERATED
from endonym.pipeline.licenses import share_alike
from endonym.pipeline.lineage import Entry, lineage
from endonym.pipeline.manifest import Table
from endonym.pipeline.markdown import plain, tabled
from endonym.pipeline.sources import Source
from endonym.release.provenance import (
    TRAINING,
    UNSTATED,
    base_license,
    evaluations_in,
    hub_base,
    languages_in,
    made_from,
    of_kind,
)
from endonym.release.publish.card_data import Contents, contents_of_data_set, contents_of_model
from endonym.text.languages import macrolanguage

MODELS = (*TRAINING, "merge", "export")
_SERVERS = {"endpoint", "judges", "solver", "stronger"}  # addresses are nobody else's business


def card(source: Source, scores: list[Source], title: str, license: str | None) -> str:
    assert source.manifest
    entries, is_model = made_from(source), source.manifest.kind in MODELS
    scored = lineage(scores, ["runs"])  # a study's runs are other models
    base, splits = hub_base(entries), [files["split"] for files in data_files(source)]
    contents = contents_of_model(source) if is_model else contents_of_data_set(source, splits)
    stated = source.manifest.results.get("license") or (
        base_license(entries, source) if is_model else UNSTATED
    )
    front: dict[str, Any] = {"license": license or stated, "tags": ["endonym"]}
    front["language"] = list(map(macrolanguage, languages_in(entries)))
    front |= {"base_model": base.name} if base else {}
    if not is_model:
        front["configs"] = [{"config_name": "default", "data_files": data_files(source)}]
    sections = {
        "Files": "\n\n".join(
            map(tabled, source.manifest.tables if source.manifest.kind == "export" else [])
        ),
        "Data": contents.markdown,
        "Licences": _licences(contents, base.name if base else None, stated),
        "Scores": is_model and ("\n\n".join(_scores(scored)) or "It has not been scored."),
        "Regressions": is_model and _regressions(entries, scored),
        "Contamination": _contamination(entries),
        "Safety": is_model and _safety(entries),
        "Recipe": "\n".join(map(_recipe_line, entries)),
    }
    lines = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in front.items()]
    body = [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return "\n\n".join(["\n".join(["---", *lines, "---"]), f"# {plain(title)}", *body]) + "\n"


def data_files(source: Source) -> list[dict[str, str]]:
    """Each split of a data set. Any other artifact has none."""
    if GENERATED in source.files:
        return [{"split": "train", "path": GENERATED}]
    folders = sorted({name.rpartition("/")[0] for name in source.files if "data/" in name})
    return [
        {"split": f.removesuffix("data").strip("/") or "train", "path": f"{f}/*.parquet"}
        for f in folders
    ]


def _licences(contents: Contents, base: str | None, its: str) -> str:
    said = [f"It is made from {base}, whose licence is: {its}."] if base else []
    said.append(f"Its data names these licences: {', '.join(contents.licenses) or 'none'}.")
    if contents.licenses and contents.has_unlicensed:
        said.append("Some of it names no licence.")
    if asking := share_alike(contents.licenses):
        said.append(f"These ask for the same terms on what is made from them: {', '.join(asking)}.")
    return plain(" ".join(said))


def _scores(scored: list[Entry]) -> Iterator[str]:
    for found in evaluations_in(scored):
        rows: list[list[Any]] = [
            [name, metric.label(key), metric.value, metric.span(), metric.count]
            for name, task in found.tasks.items()
            for key, metric in list(task.metrics.items())[:1]
        ]
        columns = [public_name(found.model), "metric", "score", "95% interval", "items"]
        yield tabled(Table(title="", columns=columns, rows=rows))


def _regressions(entries: list[Entry], scored: list[Entry]) -> str:
    compared = list(of_kind(scored, "compare"))
    warned = [w for e in (*of_kind(entries, *TRAINING), *compared) for w in e.manifest.warnings]
    lines = [f"- {plain(warning)}" for warning in warned]
    if not compared:
        lines.append("- It has not been compared with its base on any task.")
    return "\n".join(lines) or "None was found on these tasks."


def _contamination(entries: list[Entry]) -> str:
    lines = [
        f"- {plain(entry.name)} was checked against {plain(', '.join(names))}."
        for entry in entries
        if entry.manifest.kind != "dedup"  # whose `against` is earlier text
        if (names := [one.name for one in entry.manifest.inputs if one.field == "against"])
    ]
    rest = "other data" if lines else "data"
    return "\n".join([*lines, f"- No {rest} was checked against any benchmark."])


def _safety(entries: list[Entry]) -> str:
    count = sum(e.manifest.results["kinds"].get("refusals", 0) for e in of_kind(entries, "sft"))
    if count:
        return f"It was tuned on {count:,} model-written refusals. That is no guarantee of safety."
    return (
        "It has had no safety tuning in this language, and any that its base had may have worn off."
    )


def _recipe_line(entry: Entry) -> str:
    settings = {
        n: v
        for n, v in entry.manifest.settings.items()
        if v not in (None, [], "auto") and n not in _SERVERS
    }
    settings |= {"model": public_name(settings["model"])} if "model" in settings else {}
    if settings.get("size") or settings.get("method") == "full":
        settings = {n: v for n, v in settings.items() if n not in ("method", "rank", "alpha")}
    listed = ", ".join(f"{name} = {value}" for name, value in settings.items())
    tally = entry.manifest.documents
    kept = f", kept {tally.kept:,} of {tally.read:,}" if tally else ""
    return f"1. **{plain(entry.name)}** (`{entry.manifest.kind}`{kept}): {plain(listed)}"
