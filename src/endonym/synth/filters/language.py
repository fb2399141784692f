"""Whether what a teacher wrote is in the language."""

from collections.abc import Sequence

from endonym.checks.langid import identifier_file, load_identifier
from endonym.checks.reply_language import ReplyLanguage
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.synth.rows import Rejected
from endonym.synth.translate.placeholders import Masked
from endonym.text.languages import language_name
from endonym.text.passages import passages

ENGLISH = "eng"
_SAMPLE_BYTES = 500_000


class Tongue:
    """Tells the language from others, by the user's reference text if there is one."""

    def __init__(
        self, language: str, job: Job, fallback: Sequence[str] = (), name: str | None = None
    ) -> None:
        """`fallback` is raw text, which may hold English that must not be learned as ours."""
        identifier, texts = load_identifier(identifier_file(job)), list(fallback)
        if reference := job.sources["reference"]:
            texts = sampled_texts(open_corpus(job, reference, whole=True), _SAMPLE_BYTES)
        plain = ReplyLanguage(language, [], identifier)
        if not reference and plain.knows_the_language() and not plain.takes_english():
            pieces = (piece for text in texts for piece in passages(text, 600))
            texts = [piece for piece in pieces if identifier.identify(piece, "en") != "en"]
        self.code, self.name = language, name or language_name(language)
        self._checks = {ENGLISH: ReplyLanguage(ENGLISH, [], identifier)}
        self._checks.setdefault(language, ReplyLanguage(language, texts, identifier))
        self.wordiness = 1 if language == ENGLISH else 2
        if self._checks[language].takes_english():
            raise UserError(
                f"English would pass for {self.name}. Give some pages of it as --reference."
            )

    def warnings(self) -> list[str]:
        if self._checks[self.code].knows_the_language():
            return []
        return [
            f"Only the script and English were checked, since {self.name} is unknown to the "
            "identifier. Give some pages of it as --reference."
        ]

    def holds(self, text: str) -> bool:
        return not self._checks[self.code].foreign_part(text)

    def check(self, text: str, language: str | None = None) -> None:
        """Code, formulas and addresses are no part of any language."""
        self.check_prose(Masked.of([text]).prose()[0], language)

    def check_prose(self, prose: str, language: str | None = None) -> None:
        if (language := language or self.code) not in self._checks:
            raise Rejected("language", f"It is marked as {language}.", prose)
        if foreign := self._checks[language].foreign_part(prose):
            name = self.name if language == self.code else language_name(language)
            problem = f"Some or all of it is not in {name}."
            raise Rejected("language", problem, foreign)
