"""The models that write and judge, and the prompts that they are given."""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

from rapidfuzz.fuzz import ratio

from endonym.checks.loops import PARTLY
from endonym.checks.normalization import normal
from endonym.checks.repetition import copied_fraction, preface_of_echo
from endonym.client.dry_run import Estimate
from endonym.client.openai_client import Server
from endonym.client.scheduler import Errand
from endonym.client.settings import public_name
from endonym.data.conversations import Prompt, Reply, Sampling
from endonym.synth.filters.language import Tongue
from endonym.synth.filters.rows import loop_in
from endonym.synth.rows import REFUSED, Rejected
from endonym.synth.steps import Taught
from endonym.synth.templates import Templates
from endonym.synth.translate.placeholders import Masked

_VERDICT = re.compile(r"(?i)(?:verdict\W{0,8}|\A\W{0,3}(?=\w+\W*\Z))(pass|fail)(?:ed)?\b(?! or)")
_VERDICT_TRIES = 3
_PANEL = 3
WARM = 0.7
TRAPS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("translation", {"english": ["The bridge is shut."], "translation": ["Buy two apples."]}),
    ("reply", {"request": "Zzkt prrl vnn?", "reply": "Zzkt prrl vnn?"}),
)
"""Cases that any judge must fail."""


class Teacher:
    """A template is the system prompt. The material is the user's turn, and never part of it."""

    def __init__(
        self, step: Taught, templates: Templates, tongue: Tongue, estimate: Estimate | None
    ) -> None:
        """With an `estimate` no server is asked, and each request gets its `likely` reply."""
        self.step, self.templates, self.tongue, self.estimate = step, templates, tongue, estimate
        self.judges = list(step.judges) or [""]
        self.counts: Counter[str] = Counter()
        self._servers: dict[str, Server] = {}

    @cached_property
    def name(self) -> str:
        return "" if self.estimate else public_name(self.server("").model)

    def server(self, named: str) -> Server:
        """A model of the teacher's server, or another server. The teacher has no name."""
        if named not in self._servers:
            address = self.step.address(named)
            self._servers[named] = Server(address, self.step.key_for(address))
        return self._servers[named]

    def ask(
        self,
        template: str,
        material: Any,
        likely: str,
        *,
        who: str = "",
        seed: int = 0,
        temperature: float = 0,
        tools: Any = (),
        **values: Any,
    ) -> Errand[Reply]:
        if not isinstance(material, str):
            material = json.dumps(material, ensure_ascii=False, indent=1)
        messages = [
            {"role": "system", "content": self.templates.prompt(template, **values)},
            {"role": "user", "content": material},
        ]
        sampling = Sampling(temperature, 0.95 if temperature else 1)
        prompt = Prompt(messages, "", tools, self.step.max_tokens, (), sampling, seed)
        if self.estimate:
            self.estimate.add(prompt, likely, self.tongue.wordiness if template != "judge" else 1)
            return Reply(likely)
        reply = yield self.server(who), prompt
        if reply.refused:
            raise Rejected(REFUSED, reply.refusal)
        return reply

    def write(self, template: str, material: Any, likely: str, **more: Any) -> Errand[str]:
        """Text that may become data, and so is whole."""
        reply = yield from self.ask(template, material, likely, **more)
        if reply.cut_off or not reply.text:
            problem = "It did not end." if reply.cut_off else "It was empty."
            raise Rejected("cut_off" if reply.cut_off else "empty", problem, reply.text)
        return reply.text

    def speak(self, template: str, material: Any, likely: str, **more: Any) -> Errand[str]:
        """The same, in the language, and neither a loop nor a copy of the prompt."""
        text = yield from self.write(template, material, likely, **{"temperature": WARM, **more})
        if not self.estimate:
            self.tongue.check(text)
            check_no_loop(text)
            if template != "request" and _repeats(text, str(material), template):
                raise Rejected("echo", "It only repeats what it was given.", text)
            if is_echo(text, self.templates.prompt(template, **more)):
                raise Rejected("echo", "It only repeats its instructions.", text)
        return text

    def passes(self, question: str, case: dict[str, Any], seats: int = 0) -> Errand[bool]:
        """Whether more than half of the judges pass it. None is asked once that is decided."""
        seats = seats or len(self.judges)
        needed, votes = seats // 2 + 1, Counter[bool]()
        while votes[True] < needed and votes[False] <= seats - needed:
            vote = yield from self._verdict(question, case, votes.total())
            votes[vote] += 1
        return votes[True] >= needed

    def _verdict(self, question: str, case: dict[str, Any], seat: int) -> Errand[bool]:
        """Only the verdict leaves here. One judge in several seats is sampled in the later ones."""
        judges = self.judges
        for attempt in range(_VERDICT_TRIES):
            reply = yield from self.ask(
                "judge",
                case,
                "It holds in every part, and nothing is wrong or missing. Verdict: PASS",
                who=judges[seat % len(judges)],
                seed=seat * _VERDICT_TRIES + attempt,
                temperature=WARM * bool(attempt or seat >= len(judges)),
                question=self.templates.prompt(f"judge-{question}"),
            )
            verdicts = {verdict.lower() for verdict in _VERDICT.findall(reply.text)}
            if not reply.cut_off and len(verdicts) == 1:
                return verdicts == {"pass"}
        raise Rejected("unjudged", f"The judge gave no verdict in {_VERDICT_TRIES} tries.")

    def is_fooled(self, seat: int) -> Errand[bool]:
        for question, case in TRAPS:
            with suppress(Rejected):
                if (yield from self._verdict(question, case, seat)) and not self.estimate:
                    return True
        return False

    def vet(self, question: str, /, **case: Any) -> Errand[None]:
        if not (yield from self.passes(question, case)):
            said = json.dumps(case, ensure_ascii=False)
            raise Rejected("judge", f"It failed the judge's test of the {question}.", said)

    def panel(self, question: str, /, **case: Any) -> Errand[bool]:
        """Two votes of three, however few judges there are."""
        return self.passes(question, case, _PANEL)


def check_no_loop(text: str) -> None:
    """Reject a teacher's own prose if it loops, whichever turn it is for."""
    if loop := loop_in(Masked.of([text]).prose()[0], PARTLY):
        raise loop


def _repeats(text: str, material: str, template: str) -> bool:
    """Whether a text is only the material, its passage or its question.

    A request that holds most of its own answer is a copy too.
    """
    passage, _, request = material.rpartition("\n\n")
    if any(is_echo(text, part) for part in (material, passage, request) if part):
        return True
    return template == "backtranslate" and copied_fraction(normal(material), normal(text)) > 0.8


def is_echo(reply: str, material: str) -> bool:
    """Whether the reply is nearly the material, or the whole of it after a short preface."""
    said, given = normal(reply), normal(material)
    return ratio(said, given) > 90 or preface_of_echo(said, given) is not None
