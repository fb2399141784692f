"""List what the collections hold for a language, from their folders and their files' footers."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from endonym.corpus.gather.catalogue import Collection, load_catalogue
from endonym.corpus.gather.layout import (
    Variety,
    Wanted,
    files_by_tag,
    language_folders,
    variety_of,
)
from endonym.corpus.gather.remote import CONNECTIONS, inspect_file
from endonym.corpus.gather.steps import Gather, Kind
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError, first_line, suggest
from endonym.pipeline.hub import HubFailure, HubFile, HubRevision, hub_failure, hub_revision
from endonym.pipeline.licenses import CLOSED_TERMS, classify_license
from endonym.text.languages import language_name
from endonym.text.scripts import likely_script, unicode_scripts

_MAX_NAMED = 12


@dataclass(frozen=True)
class Holding:
    """What one collection holds for a language under one tag."""

    collection: str
    kind: Kind
    bytes: int
    """An estimate of the text, in UTF-8."""
    licence: str | None
    machine_made: bool
    tag: str
    """The language's code as the collection writes it."""
    script: str | None
    """The script, if the tag states one."""
    entry: Collection = field(repr=False)
    files: dict[HubFile, tuple[int, ...] | None] = field(repr=False)
    """Each file, with the row groups that hold the language if it holds several languages."""

    @property
    def name(self) -> str:
        return f"{self.collection}/{self.tag}"

    @property
    def revision(self) -> str:
        """The commit that the files are pinned to."""
        return next(iter(self.files)).revision

    @property
    def fingerprint(self) -> str:
        """A hash of the files and of how they are read. A new commit alone does not change it."""
        entry = self.entry.model_dump(exclude={"revision"}, exclude_defaults=True)
        return digest([entry, self.licence, [(file.name, file.blob) for file in self.files]])


class Problem(NamedTuple):
    """Why a collection cannot be used."""

    collection: str
    cause: str
    is_temporary: bool

    @classmethod
    def from_error(cls, name: str, entry: Collection, error: Exception) -> "Problem":
        """Explain an error of the Hub's client, or of the reader of a file."""
        failure = hub_failure(error)
        detail = first_line(error).rstrip(".") or type(error).__name__
        causes = {
            HubFailure.UNREACHABLE: f"could not be reached ({detail}). Run the same command "
            "again to add it",
            HubFailure.FORBIDDEN: "is gated or private. Accept its terms on the Hub, run "
            "`hf auth login`, and run the same command again",
            HubFailure.MISSING: "was not found on the Hub at that name and revision. If it has "
            "moved, correct its entry with --catalogue",
            None: f"has changed or is damaged: {detail}. Correct its entry with --catalogue",
        }
        cause = f"{entry.repository} {causes[failure]}."
        return cls(name, cause, failure is HubFailure.UNREACHABLE)

    def __str__(self) -> str:
        return f"{self.collection} was left out: {self.cause}"


@dataclass
class Listing:
    """What was found for a language, and what could not be searched."""

    holdings: list[Holding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences about nearby data that other settings would fetch."""


class _Found(NamedTuple):
    holdings: list[Holding]
    members: set[str]
    """If the language is a macrolanguage: its other members that the collection has."""
    other_languages: set[str]
    """The languages that the collection pairs it with, besides the wanted one."""


def list_holdings(language: str, other_language: str = "eng") -> list[Holding]:
    """Return what `gather` would fetch from, with its default settings.

    Each kind in the list is a part that will not be empty, whatever the size limit. The list is
    empty if no collection has the language. Raise a `UserError` if the Hub cannot be searched.
    """
    step = Gather(language=language, other_language=other_language)
    listing = find_holdings(step)
    if listing.problems:
        require_holdings(step, listing)
    return listing.holdings


def find_holdings(step: Gather) -> Listing:
    """Search the step's collections. One that fails becomes a problem, and the rest are listed."""
    catalogue = load_catalogue(step.catalogue)
    for name in set(step.collections) - catalogue.collections.keys():
        raise UserError(f"There is no collection '{name}'. {suggest(name, catalogue.collections)}")
    entries = {
        name: entry
        for name, entry in catalogue.collections.items()
        if name in (step.collections or [name]) and (step.machine_made or not entry.machine_made)
    }
    codes, other_codes = (
        (code, *(c for group in catalogue.same_language if code in group for c in group))
        for code in (step.language, step.other_language)
    )

    def search(name: str) -> _Found | Problem:
        entry = entries[name]
        try:
            revision = hub_revision(entry.repository, entry.revision)
            return _search(name, entry.model_dump_json(), revision, Wanted(codes, other_codes))
        except Exception as error:  # The Hub's client and each file's parser raise many types.
            return Problem.from_error(name, entry, error)

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        results = list(pool.map(search, entries))
    found = [result for result in results if isinstance(result, _Found)]
    holdings = [holding for result in found for holding in result.holdings]
    chosen = _in_one_script(holdings, step)
    left_out = [holding for holding in holdings if holding not in chosen]
    problems = [result for result in results if isinstance(result, Problem)]
    return Listing(chosen, problems, list(_notes(found, left_out)))


def require_holdings(step: Gather, listing: Listing) -> None:
    """Raise a `UserError` that explains why there is nothing to fetch, unless there is some."""
    if listing.holdings:
        return
    name = f"{language_name(step.language)} ({step.language})"
    if temporary := [problem for problem in listing.problems if problem.is_temporary]:
        raise UserError(
            f"Nothing was gathered for {name}, because the Hugging Face Hub could not be reached. "
            f"Check the network, and run the same command again. First failure: "
            f"{temporary[0].cause.partition('. Run the same')[0]}."
        )
    sentences = [f"Nothing was found for {name}.", *listing.notes]
    if problems := listing.problems:
        names = ", ".join(problem.collection for problem in problems)
        sentences += [f"These could not be searched: {names}.", problems[0].cause]
    sentences.append("Add a collection with --catalogue, or use your own files with `ingest`.")
    raise UserError(" ".join(sentences))


@lru_cache(64)
def _search(name: str, entry_json: str, revision: HubRevision, wanted: Wanted) -> _Found:
    """Search one commit of a collection. A commit never changes, so the result is cached."""
    entry = Collection.model_validate_json(entry_json)
    folders = language_folders(entry, revision)
    varieties = {folder.variety for folder in folders}
    own = [f for f in folders if entry.columns.language or wanted.is_language(f.variety)]
    has_sides = entry.kind in ("pairs", "words")
    usable = [f for f in own if not has_sides or wanted.is_other_language(f.other_code)]
    holdings = []
    for folder_tag, files in files_by_tag(entry, revision, usable).items():
        for tag, (size, row_groups) in _measure(files, entry).items():
            variety = variety_of(tag or folder_tag, entry)
            if tag is None and entry.columns.language:  # Only reading it would show its languages.
                variety = Variety(wanted.codes[0], None)
            if variety:
                varieties.add(variety)
            if variety and size and wanted.is_language(variety):
                facts = entry.kind, size, _licence(entry, revision), bool(entry.machine_made)
                holdings.append(
                    Holding(name, *facts, tag or folder_tag, variety.script, entry, row_groups)
                )
    members = {v.code for v in varieties if wanted.is_member(v) and not wanted.is_language(v)}
    return _Found(holdings, members, {f.other_code for f in own if f not in usable})


def _measure(
    files: list[HubFile], entry: Collection
) -> dict[str | None, tuple[int, dict[HubFile, tuple[int, ...] | None]]]:
    """Return the estimated text and the row groups, for each code in the language column.

    Without such a column, the largest file stands for the others, and the only key is None.
    """
    if not entry.columns.language:
        largest = max(files, key=lambda file: file.size)
        ratio = inspect_file(largest, entry)[None].text_bytes / max(largest.size, 1)
        return {None: (ceil(ratio * sum(file.size for file in files)), dict.fromkeys(files))}
    measured: dict[str | None, tuple[int, dict[HubFile, tuple[int, ...] | None]]] = {}
    for file in files:
        for tag, contents in inspect_file(file, entry).items():
            size, row_groups = measured.get(tag, (0, {}))
            row_groups[file] = contents.row_groups
            measured[tag] = size + ceil(contents.text_bytes), row_groups
    return measured


def _licence(entry: Collection, revision: HubRevision) -> str | None:
    """Return the catalogue's licence, with that of the card if the card now states closed terms."""
    stated = revision.license
    is_stricter = classify_license(stated) in CLOSED_TERMS and (
        classify_license(entry.license) not in CLOSED_TERMS
    )
    if entry.license and is_stricter:
        return f"{entry.license} AND {stated}"
    return entry.license or stated


def _in_one_script(holdings: list[Holding], step: Gather) -> list[Holding]:
    """Keep the holdings in the wanted script. A tag without a script means the usual one.

    If nothing is in the usual script, the script with the most text is taken in its place.
    """
    usual = likely_script(step.language)

    def select(script: str | None) -> list[Holding]:
        return [h for h in holdings if _is_same_script(h.script or usual or script, script)]

    if step.script or (usual and select(usual)):
        return select(step.script or usual)
    sizes: Counter[str | None] = Counter()
    for holding in holdings:
        sizes[holding.script] += holding.bytes if holding.script else 0
    return select(max(sizes, key=sizes.__getitem__, default=None))


def _is_same_script(first: str | None, second: str | None) -> bool:
    """Compare two scripts. `Hani` stands for both `Hans` and `Hant`, which differ."""
    if not first or not second:
        return first == second
    return first in (second, *unicode_scripts([second])) or second in unicode_scripts([first])


def _notes(found: list[_Found], in_other_scripts: list[Holding]) -> Iterator[str]:
    if in_other_scripts:
        names = ", ".join(holding.name for holding in in_other_scripts)
        yield f"These are in another script, and were left out: {names}. Choose it with --script."
    if members := {code for result in found for code in result.members}:
        yield (
            f"The collections list these related languages separately: {_named(members)}. "
            "To gather one, give its code."
        )
    if others := {code for result in found for code in result.other_languages}:
        yield (f"There are also pairs with {_named(others)}. To gather them, set --other-language.")


def _named(codes: set[str]) -> str:
    names = [f"{language_name(code)} ({code})" for code in sorted(codes)]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
