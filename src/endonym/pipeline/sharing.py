"""The boundary that reports, datasheets, cards and uploads pass through.

It applies `privacy.for_sharing`, and withholds what only a run's history reveals to be private:
its servers, its system prompts, and whatever `remove` or `gate` could have dropped. It works on
manifests as they are read, so those of earlier releases are covered too.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from endonym.pipeline.digests import digest
from endonym.pipeline.lineage import Entry
from endonym.pipeline.manifest import KEPT, Example, Manifest, Tally
from endonym.pipeline.privacy import PATH_MASK, SERVER_MASK, Value, for_sharing, map_strings

REMOVED, WITHHELD = "[removed]", "[not shown]"

_WITHHELD_SETTINGS = ("system", "byline", "url")
_SERVER_SETTINGS = ("endpoint", "judge", "judges", "solver", "stronger")
_TEXT_INPUTS = ("corpus", "english", "parallel", "rows", "items", "conversations", "task")
_HARMLESS_EVIDENCE = ("found", "license")
_SHORTEST_SOUGHT = 4  # A shorter name is masked only where it stands alone: it may be a word.
_NAME = r"\w+(?:[.-]\w+)*"
_RELATIVE_PATH = re.compile(
    r"(?<![\w/\\.@%-])(?:[\w.-]+[/\\])+([\w.-]+\.(?i:jsonl?|ndjson|parquet|[ct]sv|txt|md|html?|xml"
    r"|toml|pdf|docx|epub|tmx|po|xlsx|warc|gguf|bin|safetensors))\b"
)


class Boundary:
    """Masks what is drawn from the steps in `history`."""

    def __init__(self, history: Sequence[Entry]) -> None:
        self._history = list(history)
        manifests = [entry.manifest for entry in history]
        self._exposed = _exposed(self._history)
        self._figures = {str(v) for m in manifests for v in m.settings.values() if type(v) is int}
        self._patterns = [
            (re.compile(pattern, re.IGNORECASE), mask)
            for pattern, mask in dict(pair for m in manifests for pair in _private_in(m)).items()
        ]
        self._sources = {name for manifest in manifests for name in _removed_sources(manifest)}
        # A blocklist can empty thousands of sources, so names of one word are found in the set.
        phrases = [re.escape(name) for name in self._sources if not re.fullmatch(_NAME, name)]
        self._names = re.compile(rf"(?<!\w)(?:{'|'.join([*phrases, _NAME])})(?!\w)")
        self._folders: dict[str, dict[str, int]] = {}

    def text(self, text: str) -> str:
        """Mask a title, a message or any other text."""
        if text in self._sources:
            return REMOVED
        text = self._masked(text)
        return self._names.sub(self._unless_removed, text) if self._sources else text

    def shown(self, value: Value) -> Value:
        """Mask every string in a table, an outcome or any other nested value."""
        return map_strings(value, self.text)

    def entries(self) -> list[Entry]:
        """Return the history as others may see it."""
        return [
            entry._replace(
                name=self._masked(entry.name),
                stale=self.shown(entry.stale),
                manifest=self._manifest(entry.manifest, at not in self._exposed),
            )
            for at, entry in enumerate(self._history)
        ]

    def tally(self, tally: Tally, may_quote: bool = False) -> Tally:
        """Mask a tally. Unless it `may_quote`, documents are named only if none was withdrawn."""
        may_quote = may_quote or not self._exposed
        examples = {
            reason: [
                self.shown(one.masked(reason) if may_quote else _anonymous(one)) for one in some
            ]
            for reason, some in tally.examples.items()
        }
        return Tally(sources=tally.renamed(self.text).sources, examples=examples)

    def _masked(self, text: str) -> str:
        for pattern, mask in self._patterns:
            text = pattern.sub(mask, text)
        text = for_sharing(text, self._figures)
        return _RELATIVE_PATH.sub(self._file_name, text) if "/" in text or "\\" in text else text

    def _unless_removed(self, name: re.Match[str]) -> str:
        return REMOVED if len(name[0]) >= _SHORTEST_SOUGHT and name[0] in self._sources else name[0]

    def _file_name(self, path: re.Match[str]) -> str:
        """Files of one name in several folders are numbered, so that they stay distinct."""
        seen = self._folders.setdefault(path[1], {})
        number = seen.setdefault(path[0], len(seen) + 1)
        return path[1] if number == 1 else f"{path[1]} ({number})"

    def _manifest(self, manifest: Manifest, may_quote: bool) -> Manifest:
        warnings, results = manifest.warnings, manifest.results
        if manifest.kind == "remove":
            warnings = [re.sub(r", such as .*", ".", warning) for warning in warnings]
        if manifest.kind == "eval" and not may_quote:
            tasks = {name: task | {"samples": []} for name, task in results["tasks"].items()}
            results = results | {"tasks": tasks}
        settings = {
            name: WITHHELD if value and _is_withheld(name, value) else value
            for name, value in manifest.settings.items()
        }
        inputs = [
            one.model_copy(
                update={
                    "name": WITHHELD if one.field == "lists" else self.text(one.name),
                    "path": one.path and PATH_MASK,
                }
            )
            for one in manifest.inputs
        ]
        tallies = {"documents": manifest.documents, "passages": manifest.passages}
        return manifest.model_copy(
            update={
                "summary": self.text(manifest.summary),
                "warnings": self.shown(warnings),
                "tables": self.shown(manifest.tables),
                "plots": self.shown(manifest.plots),
                "licenses": self.shown(manifest.licenses),
                "results": map_strings(results, self._masked),
                "settings": {name: self.shown(value) for name, value in settings.items()},
                "inputs": inputs,
                **{name: one and self.tally(one, may_quote) for name, one in tallies.items()},
            }
        )


def _is_withheld(setting: str, value: Any) -> bool:
    """A table of free-form values, such as extra fields of a request, could hold anything."""
    return setting in _WITHHELD_SETTINGS or isinstance(value, dict)


def _anonymous(example: Example) -> Example:
    """Keep why a document was dropped, and nothing that tells which document it was."""
    harmless = (*_HARMLESS_EVIDENCE, *(["problem"] if "file" in example.evidence else []))
    evidence = {
        name: value
        for name, value in example.evidence.items()
        if name in harmless or isinstance(value, int | float)
    }
    return Example(id="", evidence=evidence)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _private_in(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield a pattern and its mask for each private thing that a step was given."""
    for name, value in manifest.settings.items():
        if _is_withheld(name, value) and value and len(words := str(value)) > 2 * _SHORTEST_SOUGHT:
            yield r"\s+".join(map(re.escape, words.split())), WITHHELD
    for given in (one for name in _SERVER_SETTINGS for one in _listed(manifest.settings.get(name))):
        if server := re.match(r"(?i)https?://(?:[^/@]*@)?([^/:#\[]+)", given):
            host = re.escape(server[1])
            alone = rf"|(?<![\w.-]){host}(?![\w-])(?::\d+)?" if "." in host else ""
            yield rf"https?://(?:[^/@\s]*@)?{host}(?![\w-])[^\s#'\",]*(?<!\.){alone}", SERVER_MASK
    if manifest.kind == "remove":
        examples = manifest.documents.examples.get("removed", []) if manifest.documents else []
        entries = [one.evidence.get("entry", "") for one in examples]
        for entry in (*_listed(manifest.settings.get("url")), *entries):
            place = re.sub(r"(?i)^(\w+://)?(www\.|\*\.)?", "", entry).rstrip("/")
            for spelling in sorted({place, unquote(place)}) if "." in place else ():
                start, end = r"(?:\w+://)?(?<![\w-])(?:[\w-]+\.)*", r"(?![\w-])[^\s,')]*"
                yield start + re.escape(spelling) + end, REMOVED


def _removed_sources(manifest: Manifest) -> list[str]:
    """The sources that `remove` emptied. Such a name is usually that of whoever asked."""
    sources = manifest.documents.sources if manifest.documents else {}
    return [name for name, fates in sources.items() if "removed" in fates and KEPT not in fates]


def _exposed(history: list[Entry]) -> set[int]:
    """Find the steps that may have read text which a `remove` or a `gate` does not let through.

    They are that step, those before it, and any other that read their text without passing it.
    """
    inputs = [[i for i in entry.manifest.inputs if i.field in _TEXT_INPUTS] for entry in history]
    made: dict[str, set[int]] = {}
    for at, entry in enumerate(history):
        whole = digest({name: file.digest for name, file in entry.manifest.outputs.items()})
        for name in (entry.name, whole):
            made.setdefault(name, set()).add(at)
    parents = [
        {at for i in some for n in (i.name.partition("/")[0], i.digest) for at in made.get(n, ())}
        for some in inputs
    ]

    exposed: set[int] = set()
    for barrier, entry in enumerate(history):
        if entry.manifest.kind not in ("remove", "gate"):
            continue
        before = {barrier}
        while more := {parent for at in before for parent in parents[at]} - before:
            before |= more
        texts = {one.digest for at in before for one in inputs[at]}
        readers = {at for at, some in enumerate(inputs) if any(i.digest in texts for i in some)}
        readers = (readers | before) - {barrier}
        while (
            more := {at for at, some in enumerate(parents) if some & readers} - readers - {barrier}
        ):
            readers |= more
        exposed |= readers | {barrier}
    return exposed
