"""Ask for a sentence's translation in the wording that `train` teaches, and check the reply."""

from typing import NamedTuple

from endonym.checks.loops import PROSE_LOOP_THRESHOLD
from endonym.data.conversations import Prompt, Reply
from endonym.data.pairs import ENGLISH
from endonym.pipeline.job import Job
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.pairs import check_no_preface
from endonym.synth.filters.repetition import is_echo, loop_rejection
from endonym.synth.rows import REFUSED_BY_SERVER, RowRejected
from endonym.synth.templates import PromptLibrary
from endonym.synth.translate.teacher_history import was_trained_on_pairs
from endonym.text.languages import language_name
from endonym.text.translation_prompt import translation_request

_SPARE_TOKENS = 32
# The most tokens that a translation needs for each byte of its source. Tokenizers are made for
# English, and may spend a token on each byte of another script.
_ENGLISH_TOKENS_PER_BYTE, _OTHER_TOKENS_PER_BYTE = 0.5, 3


class SentenceTranslator(NamedTuple):
    """Builds translation prompts, and rejects the replies that cannot be translations."""

    language: LanguageFilter
    system_prompt: str = ""
    """Without it, some chat models add remarks to their translations."""
    is_trained: bool = False
    """Whether `train` taught the teacher to translate. It is then asked as it was taught."""

    @classmethod
    def for_teacher(
        cls, job: Job, language: LanguageFilter, prompts: PromptLibrary
    ) -> "SentenceTranslator":
        """Return the translator that suits the job's teacher."""
        if was_trained_on_pairs(job):
            return cls(language, is_trained=True)
        return cls(language, prompts.system_prompt("sentence"))

    def request(self, text: str, code: str) -> str:
        """Return the user's turn that asks for `text` in the language `code`."""
        request = translation_request(text, code)
        if self.is_trained or code != self.language.code:
            return request
        return request.replace(language_name(code), self.language.name, 1)  # for --language-name

    def prompt(self, text: str, code: str) -> Prompt:
        """Return the prompt that asks for `text` in the language `code`, decoded greedily."""
        messages = [{"role": "user", "content": self.request(text, code)}]
        if self.system_prompt:
            messages.insert(0, {"role": "system", "content": self.system_prompt})
        rate = _ENGLISH_TOKENS_PER_BYTE if code == ENGLISH else _OTHER_TOKENS_PER_BYTE
        return Prompt(messages, max_tokens=_SPARE_TOKENS + int(rate * len(text.encode())))

    def checked(self, text: str, reply: Reply, code: str) -> str:
        """Return the translation of `text` in `reply`, or raise `RowRejected`."""
        if reply.refused:
            raise RowRejected(REFUSED_BY_SERVER, reply.refusal)
        if not reply.text:
            raise RowRejected("empty", "It was empty.")
        loop = loop_rejection(reply.text, PROSE_LOOP_THRESHOLD)
        if loop and not loop_rejection(text, PROSE_LOOP_THRESHOLD):
            raise loop
        if reply.cut_off:
            raise RowRejected("cut_off", "It did not end.", reply.text)
        if reply.text.count("\n") > text.count("\n"):
            raise RowRejected("layout", "It has more lines than its source.", reply.text)
        if is_echo(reply.text, text):
            raise RowRejected("echo", "It was not translated.", reply.text)
        check_no_preface(text, reply.text)
        self.language.check_prose(reply.text, code)
        return reply.text
