"""Decides which kind of data each record is. `sort`, its forecast and `init` all use this."""

from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.english_relatives import is_english_relative
from endonym.checks.langid import load_identifier
from endonym.checks.language import TARGET, LanguageCheck
from endonym.checks.profile import profile_from_code
from endonym.corpus.sort.steps import CONVERSATIONS, OTHER, PAIRS, TEXT, WORDS, Sort
from endonym.data.chunking import chunk_documents
from endonym.data.conversation_records import is_conversation
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.origins import (
    ALIGNED_FIELD,
    ORIGINAL_FIELD,
    pair_hash,
    read_origins,
    record_originals,
)
from endonym.data.pairs import ENGLISH, OtherSide, other_side
from endonym.text.languages import is_same_language, resolve_language

_MIN_LETTER_BYTES = 20  # a shorter text is not given a language
_ESTIMATED_ROWS = 1000  # of a larger table, an estimate identifies the language of only some
# Both sides of a pair of documents are at least this long, or this long and in several lines.
_DOCUMENT_CHARS, _MULTILINE_DOCUMENT_CHARS, _DOCUMENT_LINES = 2000, 400, 4
_MIN_BILINGUAL_FRACTION = 0.25  # of a document in each language, for it to be divided
_MAY_NOT_BE_TEXT = '"(english|translation_language|messages)"'

Row = dict[str, Any]


class _Share(NamedTuple):
    """A document, or a chunk of one, divided between the two languages."""

    ours: str
    other: str


class Sorter:
    """Sorts tables of records with the settings of one step."""

    def __init__(self, step: Sort, is_estimate: bool = False) -> None:
        """With `is_estimate`, only the sizes of the parts matter, so shortcuts are taken."""
        self._step, self._is_estimate = step, is_estimate

    def __call__(self, table: pa.Table) -> dict[str, pa.Table]:
        """Return the records of each kind that the table has.

        A pair of whole documents, and a document in both languages, each become two records. The
        kinds that the step does not list are returned too, apart from `other`.
        """
        is_special = pc.match_substring_regex(table["metadata"], _MAY_NOT_BE_TEXT).fill_null(False)
        is_special = np.array(is_special)
        rows: dict[str, list[Row]] = defaultdict(list)
        candidates = table.filter(is_special).to_pylist()
        is_special[is_special] = [self._sort_row(row, rows) for row in candidates]
        parts = {kind: pa.Table.from_pylist(rows[kind], DOCUMENT_SCHEMA) for kind in rows}
        for kind in parts.keys() & {TEXT, OTHER}:
            parts[kind], _ = chunk_documents(parts[kind], self._step.max_chars, False)

        plain, _ = chunk_documents(table.filter(~is_special), self._step.max_chars, False)
        documents: dict[str, pa.Table] = {TEXT: plain}
        if self._sorts_languages:
            documents = self._by_language(documents[TEXT])
        for kind, part in documents.items():
            parts[kind] = pa.concat_tables([part, parts[kind]]) if kind in parts else part
        if self._sorts_languages and not self._is_estimate:
            # `align` reads the documents before they are cleaned, and `split` after. The recorded
            # hash lets both see the same document, so that its pairs follow it into one set.
            parts[TEXT] = _with_column(parts[TEXT], "metadata", record_originals(parts[TEXT]))
        return {kind: part for kind, part in parts.items() if len(part)}

    def labels(self, texts: list[str]) -> list[str | None]:
        """Label texts as `LanguageCheck` does. In an estimate, neighbours share one label."""
        # An odd stride sees both languages in a file whose rows alternate between them.
        stride = 1 + 2 * (len(texts) // _ESTIMATED_ROWS) if self._is_estimate else 1
        if self._check.profile.scripts:
            labels = self._check.labels(texts[::stride], _MIN_LETTER_BYTES)
        else:
            labels = self._labels_without_script(texts[::stride])
        return [labels[row // stride] for row in range(len(texts))]

    def _labels_without_script(self, texts: list[str]) -> list[str | None]:
        """Label texts for a language with no known script, such as `qaa`.

        Any text may be in it, unless the identifier recognises the other language. It takes the
        close relatives of English for English, so that label is checked.
        """
        other = self._other_check
        if not other.profile.uses_identifier:
            return [TARGET] * len(texts)
        is_english = self._step.other_language == ENGLISH
        return [
            TARGET if label != TARGET or (is_english and is_english_relative(text)) else other.tag
            for text, label in zip(texts, other.labels(texts, _MIN_LETTER_BYTES), strict=True)
        ]

    @cached_property
    def _check(self) -> LanguageCheck:
        return _language_check(self._step.language)

    @cached_property
    def _other_check(self) -> LanguageCheck:
        return _language_check(self._step.other_language)

    @property
    def _sorts_languages(self) -> bool:
        step = self._step
        return OTHER in step.kinds and not is_same_language(step.language, step.other_language)

    def _sort_row(self, row: Row, rows: dict[str, list[Row]]) -> bool:
        """Add a pair or a conversation to the `rows` of its kind. Return False if it is neither."""
        metadata = orjson.loads(row["metadata"])
        if is_conversation(metadata):
            rows[CONVERSATIONS].append(row | {"language": self._stated_language(row["language"])})
            return True
        if not (other := other_side(metadata)):
            return False
        pair_fields = other.to_metadata()
        unpaired = {name: value for name, value in metadata.items() if name not in pair_fields}
        if other.unit == "word":
            rows[WORDS].append(row)
        elif _is_document_pair(row["text"], other) and self._sorts_languages:
            as_text = row | {"metadata": orjson.dumps(unpaired).decode()}
            rows[TEXT].append(as_text)
            rows[OTHER].append(as_text | {"text": other.text, "language": other.language})
        else:
            rows[PAIRS].append(row)
            if self._step.pairs_as_text and other.machine_translated != "text":
                # With the pair's hash, `split` sends the text to the same set as the pair.
                origin = unpaired.get(ALIGNED_FIELD) or f"{pair_hash(other):016x}"
                unpaired[ORIGINAL_FIELD] = {"chars": len(row["text"]), "hash": origin}
                rows[TEXT].append(row | {"metadata": orjson.dumps(unpaired).decode()})
        return True

    def _stated_language(self, stated: str | None) -> str:
        """Return the code for a record's `language`, or the step's own if it names no other."""
        with suppress(ValueError):
            if not is_same_language(code := resolve_language(stated or ""), self._step.language):
                return code
        return self._step.language

    def _by_language(self, table: pa.Table) -> dict[str, pa.Table]:
        """Separate the documents in the other language. The chunks of one are judged together."""
        texts, documents = table["text"].to_pylist(), read_origins(table).document.tolist()
        shares = self._shares(texts, table["language"].to_pylist())
        other_chars, all_chars = Counter[int](), Counter[int]()
        for document, share in zip(documents, shares, strict=True):
            other_chars[document] += len(share.other)
            all_chars[document] += len(share.other) + len(share.ours)
        for row, document in enumerate(documents):
            fraction = other_chars[document] / max(all_chars[document], 1)
            if fraction < _MIN_BILINGUAL_FRACTION:
                shares[row] = _Share(texts[row], "")
            elif fraction > 1 - _MIN_BILINGUAL_FRACTION:
                shares[row] = _Share("", texts[row])
        ours = _with_column(table, "text", [share.ours for share in shares])
        other = _with_column(table, "text", [share.other for share in shares])
        other = _with_column(other, "language", [self._step.other_language] * len(table))
        parts = {TEXT: ours, OTHER: other}
        return {kind: part.filter(pc.not_equal(part["text"], "")) for kind, part in parts.items()}

    def _shares(self, texts: list[str], languages: list[str | None]) -> list[_Share]:
        """Divide each text between the languages. A third language stays for `filter` to drop."""
        shares = [_Share(text, "") for text in texts]
        stated = {name: self._stated_language(name) for name in set(languages)}
        labels = self.labels(texts)
        doubtful = [row for row, label in enumerate(labels) if label != TARGET]
        other_labels = self._other_check.labels([texts[row] for row in doubtful], _MIN_LETTER_BYTES)
        is_other = [is_same_language(stated[name], self._step.other_language) for name in languages]
        mixed = []
        for row, other_label in zip(doubtful, other_labels, strict=True):
            if labels[row] and other_label == TARGET:
                is_other[row] = True
            elif "\n" in texts[row]:
                mixed.append(row)
        for row, split in zip(
            mixed, self._check.split_foreign([texts[row] for row in mixed]), strict=True
        ):
            foreign = "\n".join(passage for _, passage in split.foreign_passages)
            foreign = texts[row] if split.foreign_label else foreign
            if foreign and not self._other_check.labels([foreign], _MIN_LETTER_BYTES)[0]:
                shares[row] = _Share("" if split.foreign_label else split.text, foreign)
        return [
            _Share("", text) if whole else share
            for text, whole, share in zip(texts, is_other, shares, strict=True)
        ]


def _language_check(code: str) -> LanguageCheck:
    identifier = load_identifier(None)
    return LanguageCheck(profile_from_code(code, (), identifier), identifier)


def _is_document_pair(text: str, other: OtherSide) -> bool:
    """Return whether a pair is of whole documents, which must be aligned before they are used."""
    chars = min(len(text), len(other.text))
    lines = min(sum(map(bool, side.splitlines())) for side in (text, other.text))
    is_long = chars >= (_MULTILINE_DOCUMENT_CHARS if lines >= _DOCUMENT_LINES else _DOCUMENT_CHARS)
    return is_long and not other.machine_translated


def _with_column(table: pa.Table, name: str, values: list[Any]) -> pa.Table:
    return table.set_column(DOCUMENT_SCHEMA.names.index(name), name, pa.array(values, pa.string()))
