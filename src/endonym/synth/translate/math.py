"""Problems with an answer to check: as they are published, and solved again in translation."""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from endonym.checks.answers import (
    LETTERS,
    chosen_letter,
    ends_in_number,
    last_box,
    lettered,
    normal,
    same_maths,
)
from endonym.client.scheduler import Errand
from endonym.data.benchmark_items import CHOICES
from endonym.data.chat_formats import from_json_text
from endonym.synth.filters.language import ENGLISH
from endonym.synth.rows import Fields, Rejected
from endonym.synth.steps import Translate
from endonym.synth.teacher import Teacher
from endonym.synth.translate.retry import check_meaning, translated
from endonym.text.numbers import one_number

_CALCULATOR = re.compile(r"<<[^<>]*>>")  # GSM8K's notes for one
_COMMAND = re.compile(r"\\(begin|end)\{\w+\}|\\[a-zA-Z]+")


class Problem(NamedTuple):
    question: str
    solution: str
    answer: str
    """A number, LaTeX, the letter of a choice, or words."""
    choices: Sequence[str] = ()

    @classmethod
    def of(cls, row: Fields) -> "Problem":
        """GSM8K's, MATH's and ARC's layouts, and rows of question, solution and answer."""
        row = {name.lower(): value for name, value in row.items()}
        question, solution = row.get("question") or row.get("problem"), str(row.get("solution", ""))
        if not isinstance(question, str) or not question.strip():
            raise ValueError(f"a problem needs a question, and this has {', '.join(row)}")
        answer = row.get("answerkey", row.get("answer", last_box(solution)))
        columns = [row[letter] for letter in LETTERS[:5].lower() if letter in row]
        if choices := row.get("choices") or row.get("options") or columns:
            texts, letter = _choices(from_json_text(choices), answer)
            return cls(question.strip(), solution.strip(), letter, texts)
        if unread := [name for name in row if CHOICES.fullmatch(name)]:
            raise ValueError(
                f"its choices are in {', '.join(unread)}, and not in a list of choices"
            )
        if not isinstance(answer, str | int | float):
            raise ValueError("its answer is not one number or text")
        answer = str(answer)
        if "####" in answer:
            solution, _, answer = _CALCULATOR.sub("", answer).rpartition("####")
        if not answer.strip():
            raise ValueError("a problem needs an answer, or a solution that ends in \\boxed{}")
        return cls(question.strip(), solution.strip(), answer.strip())

    def is_free_form(self) -> bool:
        return not self.choices and bool(re.search(r"[^\W\d_]{3}", _COMMAND.sub(" ", self.answer)))

    def parts(self) -> list[str]:
        """What is translated. Words inside LaTeX are not."""
        answer = [self.answer] * self.is_free_form()
        return [self.question, *self.choices, *filter(None, [self.solution]), *answer]

    def with_parts(self, parts: list[str]) -> "Problem":
        question, *rest = parts
        answer = rest.pop() if self.is_free_form() else self.answer
        return Problem(question, rest.pop() if self.solution else "", answer, rest)

    def asked(self) -> str:
        return f"{self.question}\n{lettered(self.choices)}".strip()

    def fields(self) -> Fields:
        """With no worked solution, it is the answer."""
        chosen = self.choices and f"{self.answer}. {self.choices[LETTERS.index(self.answer)]}"
        solution = self.solution or chosen or self.answer
        return {"question": self.asked(), "solution": solution, "answer": self.answer}


def _choices(given: object, answer: object) -> tuple[list[str], str]:
    texts = given.get("text") if isinstance(given, dict) else given
    if not isinstance(texts, list) or not 2 <= len(texts) <= len(LETTERS):
        raise ValueError("choices are a list of 2 to 26 texts")
    texts = [str(text).strip() for text in texts]
    labels = given.get("label", LETTERS) if isinstance(given, dict) else LETTERS
    readings = [list(labels)[: len(texts)], texts] if type(answer) is str else [range(len(texts))]
    for names in readings:
        if answer in names:
            return texts, LETTERS[list(names).index(answer)]
    raise ValueError(f"the answer, {answer!r}, is not a choice's label, text or index from 0")


def check_distinct(english: Sequence[str], found: Sequence[str]) -> None:
    if len(set(map(normal, found))) < len(set(map(normal, english))):
        raise Rejected("meaning", "Two of the choices have become the same.", "\n".join(found))


def translate_problem(teacher: Teacher, problem: Problem, step: Translate) -> Errand[Fields]:
    """A solver that fails in English too says nothing of the translation, which stays, tagged."""

    solves = partial(_solves, teacher, step.solver or "")

    def check(parts: list[str]) -> Errand[Fields]:
        found = problem.with_parts(parts)
        check_distinct(problem.choices, found.choices)
        solved = yield from solves(found, problem, teacher.tongue.code)
        if not solved and (yield from solves(problem, problem, ENGLISH)):
            said = "It no longer leads to the right answer, so its meaning has changed."
            raise Rejected("solving", said, found.asked())
        if step.judged:
            yield from check_meaning(teacher, problem.parts(), parts)
        return found.fields() | {"original": problem.fields(), "solver_limited": not solved}

    return translated(teacher, problem.parts(), check)


def _solves(
    teacher: Teacher, solver: str, asked: Problem, gold: Problem, language: str
) -> Errand[bool]:
    """The solver sees the question alone."""
    likely = f"{gold.solution}\nAnswer: {gold.answer}" + f" \\boxed{{{gold.answer}}}" * (
        not gold.choices
    )
    reply = yield from teacher.ask(
        "solve", asked.asked(), likely, who=solver, choice=bool(gold.choices)
    )
    if reply.cut_off or not reply.text:
        if language == ENGLISH:  # it did not fail the problem: it never finished
            raise Rejected("unsolved", "The solver's reply was empty or cut off in English too.")
        return False
    if gold.choices:
        letters = list(LETTERS[: len(gold.choices)])
        picks = (
            chosen_letter(t, letters, asked.choices)
            for t in (reply.text.splitlines()[-1], reply.text)
        )
        return next((letters[at] for at in picks if at is not None), None) == gold.answer
    if gold.is_free_form():
        case = {"question": gold.asked(), "right answer": gold.answer, "attempt": reply.text}
        return (yield from teacher.panel("answer", **case))
    # The question keeps English's way of writing a number, and a solver may follow either.
    number = one_number(gold.answer, ENGLISH)
    if number is not None and any(
        ends_in_number(reply.text, number, reading) for reading in {language, ENGLISH}
    ):
        return True
    return bool(
        teacher.estimate or ("\\" in reply.text and same_maths(reply.text, gold.answer, ENGLISH))
    )
