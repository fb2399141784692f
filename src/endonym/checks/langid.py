"""Language identifiers. Each names a language only when it is sure: unknown is not foreign."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import HubFile
from endonym.pipeline.job import Job
from endonym.text.languages import macrolanguage

_SHORT = 140  # characters
_NAMED = 98  # percent of a text; the rest may be a passage that CLD2 could not name


class Identifier(Protocol):
    """Languages go by their `macrolanguage` tags."""

    name: str

    def knows(self, language: str) -> bool:
        """Whether it can name this language at all."""

    def neighbours(self, language: str) -> set[str]:
        """What it is known to call good text in this language."""

    def identify(self, text: str, expected: str) -> str | None:
        """The text's language."""

    def leans_to(self, text: str, language: str) -> bool:
        """Whether it accepts the text as `language` when told to expect that. Weak evidence."""

    def all_in(self, text: str, languages: set[str]) -> bool:
        """Whether one quick look rules out a passage in any other language."""


class Cld2:
    """Google's Compact Language Detector 2: 160 languages, and nothing to download."""

    name = "pycld2"

    _REFUSED = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef\ufffe-\U0010ffff]")
    # The confusions that it showed on the Universal Declaration of Human Rights.
    _CONFUSED = (
        {"bs", "hr", "sr"},
        {"id", "ms"},
        {"rn", "rw"},
        {"nr", "zu"},
        {"crs", "mfe"},
    )
    _TAKEN_FOR = (("sco", "en"), ("ia", "en"), ("bho", "hi"), ("mk", "sr"), ("zh", "ja"))

    def __init__(self) -> None:
        import pycld2

        self._cld2 = pycld2
        detected, renamed = set(pycld2.DETECTED_LANGUAGES), {"bh": "bho"}
        codes = sorted({c for name, c in pycld2.LANGUAGES if name in detected and c[:2] != "xx"})
        self._tags = {code: macrolanguage(renamed.get(code, code)) for code in codes}
        self._codes = {tag: code for code, tag in reversed(self._tags.items())}

    def knows(self, language: str) -> bool:
        return language in self._codes

    def neighbours(self, language: str) -> set[str]:
        both_ways = {other for group in self._CONFUSED if language in group for other in group}
        return (both_ways | {other for own, other in self._TAKEN_FOR if own == language}) - {
            language
        }

    def identify(self, text: str, expected: str) -> str | None:
        reliable, _, ((_, code, percent, _), *_) = self._detect(text)
        found = self._tags.get(code) if reliable and percent >= 80 else None
        if found not in (None, expected) and len(text) < _SHORT and self.knows(expected):
            # On a sentence, a second opinion that starts from our language settles most doubts.
            second = self._detect(text, hintLanguage=self._codes[expected])[2][0][1]
            return found if second == code else None
        return found

    def leans_to(self, text: str, language: str) -> bool:
        if not self.knows(language):
            return False
        _, code, percent, _ = self._detect(text, hintLanguage=self._codes[language])[2][0]
        return self._tags.get(code) == language and percent >= 50

    def all_in(self, text: str, languages: set[str]) -> bool:
        found = [(self._tags.get(code), percent) for _, code, percent, _ in self._detect(text)[2]]
        named = sum(percent for tag, percent in found if tag)
        return named >= _NAMED and all(tag is None or tag in languages for tag, _ in found)

    def _detect(self, text: str, **hints: str) -> Any:
        try:
            return self._cld2.detect(text, isPlainText=True, **hints)
        except self._cld2.error:
            return self._cld2.detect(self._REFUSED.sub(" ", text), isPlainText=True, **hints)


class FastText:
    """Any fastText model whose labels are language codes, such as GlotLID's `__label__cym_Latn`."""

    _SURE = 0.65

    def __init__(self, path: Path) -> None:
        try:
            import fasttext
        except ImportError:
            raise UserError("--identifier needs an extra: pip install '.[fasttext]'") from None
        self.name = path.name
        try:
            # The compiled object itself: the wrapper's `predict` fails under NumPy 2.
            self._model = fasttext.FastText._FastText(str(path)).f
        except (ValueError, RuntimeError, MemoryError):
            raise UserError(f"{path} is not a fastText model.") from None
        labels = self._model.getLabels("strict")[0]
        self._tags = {
            label: macrolanguage(re.split("[_-]", label.removeprefix("__label__"))[0])
            for label in labels
        }

    def knows(self, language: str) -> bool:
        return language in self._tags.values()

    def neighbours(self, language: str) -> set[str]:
        return set()

    def identify(self, text: str, expected: str) -> str | None:
        found = self._model.predict(text[:2000].replace("\n", " ") + "\n", 1, self._SURE, "strict")
        tag = self._tags[found[0][1]] if found else None
        return None if tag in ("und", "zxx") else tag

    def leans_to(self, text: str, language: str) -> bool:
        return False  # it takes no hint

    def all_in(self, text: str, languages: set[str]) -> bool:
        return False  # it gives one answer for a text, so each passage has to be asked about


@cache
def load_identifier(model: Path | None) -> Identifier:
    """A fastText model, once in each process; or the default."""
    return FastText(model) if model else Cld2()


def identifier_file(job: Job) -> Path | None:
    """The fastText model that the step names, if any."""
    if not job.sources["identifier"]:
        return None
    (source,) = job.sources["identifier"]
    if len(source.files) != 1:
        raise UserError(f"--identifier is one file, such as model.bin; {source.name} is not.")
    (file,) = source.files.values()
    return file.download() if isinstance(file, HubFile) else file
