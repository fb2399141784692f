"""Check that generated text is in the target language."""

from collections.abc import Sequence

from endonym.checks.langid import identifier_file, load_identifier
from endonym.checks.reply_language import ReplyLanguageCheck
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.pairs import ENGLISH
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.synth.rows import RowRejected
from endonym.synth.translate.placeholders import prose_only
from endonym.text.languages import language_name
from endonym.text.passages import split_passages

_REFERENCE_BYTES = 500_000


class LanguageFilter:
    """Language identification for one target language, aided by reference text if there is any."""

    def __init__(
        self, code: str, job: Job, corpus_texts: Sequence[str] = (), name: str | None = None
    ) -> None:
        """Learn the language from `--reference`, or else from `corpus_texts`.

        A raw corpus may contain English, which must not be learned as part of the language. It is
        removed first, if the identifier can tell the two apart.
        """
        identifier, texts = load_identifier(identifier_file(job)), list(corpus_texts)
        if reference := job.sources["reference"]:
            texts = sampled_texts(open_corpus(job, reference, strict=True), _REFERENCE_BYTES)
        untrained = ReplyLanguageCheck(code, [], identifier)
        if not reference and untrained.can_identify_language() and not untrained.accepts_english():
            chunks = (chunk for text in texts for chunk in split_passages(text, 600))
            texts = [chunk for chunk in chunks if identifier.identify(chunk, "en") != "en"]
        self.code, self.name = code, name or language_name(code)
        self.token_ratio = 1 if code == ENGLISH else 2
        """Roughly how many tokens the language needs per token of English, for cost estimates."""
        self._identifier = identifier
        self._checkers = {ENGLISH: ReplyLanguageCheck(ENGLISH, [], identifier)}
        self._checkers.setdefault(code, ReplyLanguageCheck(code, texts, identifier))
        if self._checkers[code].accepts_english():
            raise UserError(
                f"English would pass for {self.name}, because the language identifier cannot tell "
                f"them apart. Give some pages of {self.name} text as --reference."
            )

    @classmethod
    def for_corpus(cls, code: str, job: Job, corpus: Corpus, name: str | None) -> "LanguageFilter":
        """Return a filter that has learned the language from a sample of a corpus."""
        return cls(code, job, sampled_texts(corpus, _REFERENCE_BYTES), name)

    def allow(self, code: str) -> None:
        """Let rows be marked as another language too, such as that of a pair's other side."""
        if code not in self._checkers:
            self._checkers[code] = ReplyLanguageCheck(code, [], self._identifier)

    def warnings(self) -> list[str]:
        """Warn if the language is unknown to the identifier, which makes the check weak."""
        if self._checkers[self.code].can_identify_language():
            return []
        return [
            f"The language identifier does not know {self.name}, so rows were checked only for "
            f"their script and for English. Give some pages of {self.name} text as --reference."
        ]

    def accepts(self, text: str) -> bool:
        """Return whether all of `text` is in the target language."""
        return not self._checkers[self.code].find_foreign_text(text)

    def check(self, text: str, code: str | None = None) -> None:
        """Like `check_prose`, but ignore code, formulas and URLs, which belong to no language."""
        self.check_prose(prose_only(text), code)

    def check_prose(self, prose: str, code: str | None = None) -> None:
        """Reject the row unless `prose` is in the language `code`: the target one, or English."""
        code = code or self.code
        if code not in self._checkers:
            raise RowRejected("language", f"It is marked as {code}.", prose)
        if foreign_text := self._checkers[code].find_foreign_text(prose):
            name = self.name if code == self.code else language_name(code)
            raise RowRejected("language", f"Some or all of it is not in {name}.", foreign_text)
