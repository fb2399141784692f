"""The words around rows that a script makes."""

from random import Random

from endonym.client.scheduler import Errand
from endonym.synth.filters.language import ENGLISH
from endonym.synth.rows import Fields, Rejected
from endonym.synth.teacher import Teacher
from endonym.synth.templates import SLOT
from endonym.synth.translate.retry import check_meaning, translated


class Wordings:
    """Requests for rows that a script makes. A teacher translates the shipped ones, once each."""

    def __init__(self, teacher: Teacher) -> None:
        self._teacher, self._templates = teacher, teacher.templates
        self._done: dict[str, str] = {}

    def one(self, name: str, chance: Random, **slots: object) -> Errand[str]:
        teacher, text = self._teacher, chance.choice(self._templates.wordings[name])
        text = text.replace("{language}", teacher.tongue.name)
        if teacher.step.endpoint and not self._is_ready(name):
            text = self._done.get(text) or (yield from self._translated(text))
        return _filled(text, slots)

    def reply(self, name: str, chance: Random, **slots: object) -> Errand[str | None]:
        """None if it would be in English, which the model must not learn to answer in."""
        in_english = [_filled(t, slots) for t in self._templates.wordings[name]]
        text = yield from self.one(name, chance, **slots)
        return text if self._is_ready(name) or text not in in_english else None

    def _is_ready(self, name: str) -> bool:
        return name in self._templates.replaced or self._teacher.tongue.code == ENGLISH

    def _translated(self, english: str) -> Errand[str]:
        def check(found: list[str]) -> Errand[Fields]:
            yield from check_meaning(self._teacher, [english], found)
            return {"text": found[0]}

        try:
            self._done[english] = (yield from translated(self._teacher, [english], check))["text"]
        except Rejected:
            self._teacher.counts["wordings_in_english"] += english not in self._done
            self._done[english] = english
        return self._done[english]


def _filled(wording: str, slots: dict[str, object]) -> str:
    return SLOT.sub(lambda slot: str(slots[slot[1]]), wording)
