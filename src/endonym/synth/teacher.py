"""The teacher model and its judges (LLM-as-a-judge), as generation procedures use them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from endonym.client.base import ChatClient, ExpectedReply
from endonym.client.scheduler import RequestScheduler
from endonym.data.conversations import Message, Prompt, Reply, Sampling, single_turn_chat
from endonym.data.pairs import ENGLISH
from endonym.synth.filters.repetition import check_no_loop, copies_input, repeats_instructions
from endonym.synth.rows import REFUSED_BY_SERVER, RowRejected, Skill
from endonym.synth.steps import TeacherStep
from endonym.synth.templates import PromptLibrary
from endonym.synth.translate.sentences import SentenceTranslator

TEACHER = ""
"""Refers to the teacher itself, wherever a judge, a solver or a stronger model could be named."""
DEFAULT_TEMPERATURE = 0.7
SANITY_CASES: tuple[tuple[str, dict[str, Any], bool], ...] = (
    (
        "translation",
        {"english": ["The bridge is shut."], "translation": ["Buy two apples."]},
        False,
    ),
    ("reply", {"request": "Zzkt prrl vnn?", "reply": "Zzkt prrl vnn?"}, False),
    ("answer", {"question": "6 × 7", "right answer": "42", "attempt": "6 × 7 = 42"}, True),
)
"""Plain cases to test a judge on, each with its criterion and whether it must pass."""

# A verdict follows that word, or is alone on the first line.
_VERDICT = re.compile(r"(?im)(?:verdict\W{0,8}|\A\W{0,3}(?=\w+\W*$))(pass|fail)(?:ed)?\b(?! or)")
_VERDICT_ATTEMPTS = 3
_SHORT_TRANSLATION = "translate-short"
_MAX_VERDICT_TOKENS = 256
_EXPECTED_VERDICT = "It holds in every part, and nothing is wrong or missing. Verdict: PASS"


def few_shot_turns(examples: Iterable[tuple[str, str]]) -> list[Message]:
    """Return pairs of an input and its reply as the turns of one conversation."""
    return [turn for example in examples for turn in single_turn_chat(*example)["messages"]]


class Teacher:
    """Builds prompts for the teacher and the judges, and checks their replies.

    A template becomes the system prompt. The input to work on is always the user's turn, so text
    from a corpus is never part of the instructions.
    """

    def __init__(
        self,
        step: TeacherStep,
        prompts: PromptLibrary,
        translator: SentenceTranslator,
        scheduler: RequestScheduler,
        clients: Mapping[str, ChatClient],
    ) -> None:
        """`clients` has a client for each of the step's models. It is empty without a teacher."""
        self.step, self.prompts, self.clients = step, prompts, clients
        self.translator, self.language = translator, translator.language
        self._scheduler = scheduler
        self.judges = list(step.judges) or [TEACHER]
        self.counts: Counter[str] = Counter()
        """Counters that are added to the step's results."""
        self.is_dry_run = any(client.is_dry_run for client in clients.values())
        """Whether replies are placeholders. Checks of their content are then skipped, so that each
        item makes the requests that a successful one would."""
        self.weaknesses: dict[Skill, str] = {}
        """For each skill that the teacher was found to lack, the evidence."""

    def can(self, skill: Skill) -> bool:
        """Return whether there is a teacher, and it has not been found too weak for `skill`."""
        return self.step.has_teacher and skill not in self.weaknesses

    async def ask(
        self,
        template: str,
        user_input: Any,
        expected: str,
        *,
        model: str = TEACHER,
        seed: int = 0,
        temperature: float = 0,
        tools: Any = (),
        examples: Sequence[Message] = (),
        max_tokens: int | None = None,
        **variables: Any,
    ) -> Reply:
        """Send one request. Reject the row if the server refuses it.

        `user_input` is a string, or a value to send as JSON. `expected` is a typical reply, which
        a dry run counts and returns. `examples` are few-shot turns. `variables` fill in the
        template. `max_tokens` limits only a local teacher, since a server's model may reason first.
        """
        if not isinstance(user_input, str):
            user_input = json.dumps(user_input, ensure_ascii=False, indent=1)
        messages: Sequence[Message] = [
            {"role": "system", "content": self.prompts.system_prompt(template, **variables)},
            *examples,
            {"role": "user", "content": user_input},
        ]
        if template == _SHORT_TRANSLATION and model == TEACHER and self.translator.is_trained:
            messages = messages[1:]  # It was trained without a system prompt.
        sampling = Sampling(temperature, 0.95 if temperature else 1)
        limit = self.step.max_tokens
        if max_tokens and self.step.teacher and model == TEACHER:
            limit = min(limit, max_tokens)
        prompt = Prompt(messages, tools=tools, max_tokens=limit, sampling=sampling, seed=seed)
        token_ratio = 1 if template == "judge" else self.language.token_ratio
        return await self.complete(prompt, expected, model, token_ratio)

    async def complete(
        self, prompt: Prompt, expected: str, model: str = TEACHER, token_ratio: float = 1
    ) -> Reply:
        """Send a prompt that is ready made. Reject the row if the server refuses it."""
        reply = await self._scheduler.complete(
            self.clients[model], prompt, ExpectedReply(expected, token_ratio)
        )
        if reply.refused:
            raise RowRejected(REFUSED_BY_SERVER, reply.refusal)
        return reply

    async def generate(self, template: str, user_input: Any, expected: str, **options: Any) -> str:
        """Like `ask`, for text that may become data: reject a reply that is cut off or empty."""
        reply = await self.ask(template, user_input, expected, **options)
        if reply.cut_off:
            raise RowRejected("cut_off", "It did not end.", reply.text)
        if not reply.text:
            raise RowRejected("empty", "It was empty.")
        return reply.text

    async def translate(
        self, text: str, code: str, *, is_direct: bool = False, model: str = TEACHER, **options: Any
    ) -> str:
        """Return the reply to a request for `text`, with its placeholders, in the language `code`.

        A small model answers or copies a text unless the user's turn itself asks for a translation.
        It does so with `is_direct`, and for a local teacher, which was measured in that wording.
        """
        template, user_input = "into-english" if code == ENGLISH else "translate", text
        is_local = self.step.teacher and model == TEACHER
        if (is_direct or is_local) and not self.prompts.is_custom(template):
            template, user_input = _SHORT_TRANSLATION, self.translator.request(text, code)
        return await self.generate(template, user_input, text, model=model, **options)

    async def generate_in_language(
        self, template: str, user_input: Any, expected: str, **options: Any
    ) -> str:
        """Like `generate`, but also reject another language, a loop, or a copy of the prompt."""
        options = {"temperature": DEFAULT_TEMPERATURE, **options}
        text = await self.generate(template, user_input, expected, **options)
        if self.is_dry_run:
            return text
        self.language.check(text)
        check_no_loop(text)
        # The "request" template asks for its input in other words, so a close copy is right.
        if template != "request" and copies_input(text, str(user_input), template):
            raise RowRejected("echo", "It only repeats what it was given.", text)
        if repeats_instructions(text, self.prompts.system_prompt(template, **options)):
            raise RowRejected("echo", "It repeats its instructions.", text)
        return text

    async def majority_vote(self, criterion: str, case: dict[str, Any], voters: int = 0) -> bool:
        """Return whether more than half of the votes pass `case`. Stop once that is decided.

        `criterion` names the template `judge-CRITERION.jinja`. By default each judge votes once.
        With more `voters` than judges, the judges vote again in turn.
        """
        voters = voters or len(self.judges)
        majority = voters // 2 + 1
        votes: Counter[bool] = Counter()
        while votes[True] < majority and votes[False] <= voters - majority:
            votes[await self._vote(criterion, case, voter=votes.total())] += 1
        return votes[True] >= majority

    async def require_pass(self, criterion: str, /, **case: Any) -> None:
        """Reject the row unless a majority of the judges pass `case`."""
        if not await self.majority_vote(criterion, case):
            problem = f"It failed the judge's test of the {criterion}."
            raise RowRejected("judge", problem, json.dumps(case, ensure_ascii=False))

    async def sanity_check(self, judge_index: int) -> str:
        """Say in a phrase what a judge gets wrong in `SANITY_CASES`, or return ""."""
        for criterion, case, must_pass in SANITY_CASES:
            passes = False
            with suppress(RowRejected):  # A row that gets no verdict is not accepted either.
                passes = await self._vote(criterion, case, judge_index)
            if passes != must_pass and not self.is_dry_run:
                mistake = "passes nonsense" if passes else "does not pass a right answer"
                return f"{mistake} that was sent to test it"
        return ""

    async def _vote(self, criterion: str, case: dict[str, Any], voter: int) -> bool:
        """Get one verdict. The judge's other words are dropped, so they cannot reach the data.

        A judge's first vote is greedy. Its retries and further votes are sampled, so that they can
        differ from the first.
        """
        for attempt in range(_VERDICT_ATTEMPTS):
            is_first_vote = attempt == 0 and voter < len(self.judges)
            reply = await self.ask(
                "judge",
                case,
                _EXPECTED_VERDICT,
                model=self.judges[voter % len(self.judges)],
                max_tokens=_MAX_VERDICT_TOKENS,
                seed=voter * _VERDICT_ATTEMPTS + attempt,
                # The temperature is hashed into the cache key, where 0.0 differs from 0.
                temperature=0.0 if is_first_vote else DEFAULT_TEMPERATURE,
                question=self.prompts.system_prompt(f"judge-{criterion}"),
            )
            verdicts = {verdict.lower() for verdict in _VERDICT.findall(reply.text)}
            if not reply.cut_off and len(verdicts) == 1:
                return verdicts == {"pass"}
        raise RowRejected("unjudged", f"The judge gave no verdict in {_VERDICT_ATTEMPTS} tries.")
