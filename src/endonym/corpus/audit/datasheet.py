"""Render a corpus's datasheet in Markdown, from an audit and the manifests of earlier steps."""

from collections.abc import Iterator

from endonym.corpus.redact import describe_pii
from endonym.pipeline.licenses import share_alike
from endonym.pipeline.lineage import LineageEntry
from endonym.pipeline.manifest import DropCounts, Example, StepResult
from endonym.pipeline.markdown import escape_markdown, markdown_table
from endonym.pipeline.sharing import PrivacyBoundary


def render_datasheet(
    title: str, audit: StepResult, history: list[LineageEntry], unread: DropCounts
) -> str:
    """Return the Markdown of the datasheet.

    A datasheet is meant to be published. So private details are masked in everything that it
    shows, and text from the corpus is escaped so that it cannot act as Markdown or HTML.
    `unread` counts the documents that were dropped while the audit's inputs were read.
    """
    privacy = PrivacyBoundary(history)
    masked_fields = {
        name: privacy.mask_value(getattr(audit, name))
        for name in ("warnings", "tables", "licenses")
    }
    blocks = _markdown_blocks(
        privacy.mask_text(title),
        audit.model_copy(update=masked_fields),
        privacy.masked_history(),
        privacy.mask_drop_counts(unread),
    )
    return "\n\n".join(blocks) + "\n"


def _markdown_blocks(
    title: str, audit: StepResult, history: list[LineageEntry], unread: DropCounts
) -> Iterator[str]:
    """Yield the headings, paragraphs and tables of the datasheet, in order."""
    results, pii = audit.results, audit.results["personal_data"]
    yield f"# {escape_markdown(title)}"
    yield f"{results['documents']:,} documents, {results['bytes'] / 1e6:,.1f} MB of text."
    yield (
        f"{describe_pii(pii)} were found, in {pii['documents']:,} documents. "
        "Names and postal addresses were not sought."
    )
    if share_alike_names := share_alike(audit.licenses):
        names = escape_markdown(", ".join(share_alike_names))
        yield f"Share-alike terms carry forward from {names}."
    if not results["benchmarks"]:
        yield "It was not checked against any benchmark."
    yield from (f"**Warning:** {escape_markdown(warning)}" for warning in audit.warnings)
    for table in audit.tables:
        yield f"## {table.title}"
        yield markdown_table(table)

    if history or unread.dropped:
        yield "## How it was made, and what was left out"
    yield from _drop_examples("dropped", unread)
    for entry in history:
        manifest = entry.manifest
        yield f"### {escape_markdown(entry.name)} ({manifest.kind})"
        inputs = ", ".join(record.name for record in manifest.inputs)
        settings = ", ".join(
            f"{name} {value}"
            for name, value in manifest.settings.items()
            if value not in (None, [])
        )
        with_settings = f", with {settings}" if settings else ""
        yield escape_markdown(f"From {inputs}{with_settings}: {manifest.summary}.")
        yield from _drop_examples("dropped", manifest.documents)
        yield from _drop_examples("cut", manifest.passages)


def _drop_examples(verb: str, drop_counts: DropCounts | None) -> Iterator[str]:
    """For each reason for dropping or cutting text, yield its count and a list of examples."""
    if not drop_counts:
        return
    for reason, count in drop_counts.dropped.items():
        examples = drop_counts.examples.get(reason, [])
        lines = dict.fromkeys(filter(None, map(_format_example, examples)))  # distinct, in order
        heading = f"**{count:,} {verb} as {escape_markdown(reason.replace('_', ' '))}**"
        yield heading + (", such as:" if lines else ".")
        if lines:
            yield "\n".join(f"- {escape_markdown(line)}" for line in lines)


def _format_example(example: Example) -> str:
    """Return `id (evidence): “excerpt”`, leaving out the parts that the example lacks."""
    evidence = ", ".join(
        f"{name} {value}" for name, value in example.evidence.items() if name != "text"
    )
    if not example.id:
        return evidence
    line = f"{example.id} ({evidence})" if evidence else example.id
    excerpt = example.evidence.get("text")
    return f"{line}: “{excerpt}”" if excerpt else line
