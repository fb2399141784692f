"""Fill in the instructions of script-made rows, such as "Quote the sentence that has {word}"."""

from collections.abc import Mapping
from random import Random

from endonym.data.conversations import Message
from endonym.data.pairs import ENGLISH
from endonym.synth.rows import Row, RowRejected, Skill
from endonym.synth.teacher import Teacher, few_shot_turns
from endonym.synth.templates import SLOT
from endonym.synth.translate.retry import check_meaning, translate_with_retries


class Instructions:
    """The templates of `wordings.toml`. A teacher translates each built-in one on first use."""

    def __init__(self, teacher: Teacher) -> None:
        self._teacher, self._prompts = teacher, teacher.prompts
        self._translations: dict[str, str] = {}

    async def request(self, name: str, rng: Random, **slots: object) -> str:
        """Return a random phrasing of an instruction. It is English if it cannot be translated."""
        template = rng.choice(self._prompts.instructions[name])
        template = template.replace("{language}", self._teacher.language.name)
        if self._teacher.can(Skill.WRITES) and not self._is_in_language(name):
            template = self._translations.get(template) or await self._translate(template)
        return _fill(template, slots)

    async def reply(self, name: str, rng: Random, **slots: object) -> str | None:
        """Like `request`, but return None in place of English, which must not be in a reply."""
        english = [_fill(template, slots) for template in self._prompts.instructions[name]]
        text = await self.request(name, rng, **slots)
        return text if self._is_in_language(name) or text not in english else None

    async def examples(self, inputs: Mapping[str, str], rng: Random) -> list[Message]:
        """Return few-shot turns: each input, answered by the template of its name.

        One that stays in English is left out, because the teacher would answer in English too.
        """
        replies = {text: await self.reply(name, rng) for name, text in inputs.items()}
        return few_shot_turns((text, reply) for text, reply in replies.items() if reply)

    def _is_in_language(self, name: str) -> bool:
        is_custom = name in self._prompts.custom_instruction_names
        return is_custom or self._teacher.language.code == ENGLISH

    async def _translate(self, english: str) -> str:
        """Translate a template, or fall back to its English.

        Several rows may get here at once for the same template. They send identical requests,
        which are paid for once, and so all reach the same result.
        """

        async def build_row(parts: list[str]) -> Row:
            await check_meaning(self._teacher, [english], parts)
            return {"text": parts[0]}

        try:
            row = await translate_with_retries(self._teacher, [english], build_row)
            self._translations[english] = row["text"]
        except RowRejected:
            if english not in self._translations:
                self._teacher.counts["wordings_in_english"] += 1
            self._translations[english] = english
        return self._translations[english]


def _fill(template: str, slots: dict[str, object]) -> str:
    return SLOT.sub(lambda match: str(slots[match[1]]), template)
