"""A corpus's datasheet, in Markdown, from an audit and the manifests of the steps before it."""

from collections.abc import Iterator

from endonym.corpus.redact import contacts_in_words
from endonym.pipeline.licenses import share_alike
from endonym.pipeline.lineage import Entry
from endonym.pipeline.manifest import Example, Outcome, Tally
from endonym.pipeline.markdown import plain, tabled
from endonym.pipeline.sharing import Boundary


def datasheet(title: str, audit: Outcome, history: list[Entry], unread: Tally) -> str:
    """Return the datasheet. All that it shows is masked, and escaped so that it stays text."""
    boundary = Boundary(history)
    said = {
        name: boundary.shown(getattr(audit, name)) for name in ("warnings", "tables", "licenses")
    }
    blocks = _blocks(
        boundary.text(title),
        audit.model_copy(update=said),
        boundary.entries(),
        boundary.tally(unread),
    )
    return "\n\n".join(blocks) + "\n"


def _blocks(title: str, audit: Outcome, history: list[Entry], unread: Tally) -> Iterator[str]:
    results, personal = audit.results, audit.results["personal_data"]
    yield f"# {plain(title)}"
    yield f"{results['documents']:,} documents, {results['bytes'] / 1e6:,.1f} MB of text."
    yield (
        f"{contacts_in_words(personal)} were found, in {personal['documents']:,} documents. "
        "Names and postal addresses were not sought."
    )
    if binding := share_alike(audit.licenses):
        yield f"Share-alike terms carry forward from {plain(', '.join(binding))}."
    if not results["benchmarks"]:
        yield "It was not checked against any benchmark."
    yield from (f"**Warning:** {plain(warning)}" for warning in audit.warnings)
    for table in audit.tables:
        yield f"## {table.title}"
        yield tabled(table)

    if history or unread.dropped:
        yield "## How it was made, and what was left out"
    yield from _samples("dropped", unread)
    for entry in history:
        manifest = entry.manifest
        yield f"### {plain(entry.name)} ({manifest.kind})"
        inputs = ", ".join(record.name for record in manifest.inputs)
        settings = ", ".join(
            f"{k} {v}" for k, v in manifest.settings.items() if v not in (None, [])
        )
        yield plain(f"From {inputs}{f', with {settings}' if settings else ''}: {manifest.summary}.")
        yield from _samples("dropped", manifest.documents)
        yield from _samples("cut", manifest.passages)


def _samples(verb: str, tally: Tally | None) -> Iterator[str]:
    if not tally:
        return
    for reason, count in tally.dropped.items():
        lines = dict.fromkeys(filter(None, map(_sample, tally.examples.get(reason, []))))
        heading = f"**{count:,} {verb} as {plain(reason.replace('_', ' '))}**"
        yield heading + (", such as:" if lines else ".")
        if lines:
            yield "\n".join(f"- {plain(line)}" for line in lines)


def _sample(example: Example) -> str:
    facts = ", ".join(f"{k} {v}" for k, v in example.evidence.items() if k != "text")
    if not example.id:
        return facts
    quoted = f": “{text}”" if (text := example.evidence.get("text")) else ""
    return f"{example.id}{f' ({facts})' if facts else ''}{quoted}"
