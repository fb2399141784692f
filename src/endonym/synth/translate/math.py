"""Translate problems that have a known answer, and verify each by solving its translation."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from endonym.checks.answers import (
    LETTERS,
    extract_last_boxed,
    extract_letter,
    final_number_equals,
    format_lettered_choices,
    math_answer_equals,
)
from endonym.checks.normalization import normalize_answer
from endonym.data.benchmark_items import CHOICE_FIELD_PATTERN
from endonym.data.chat_formats import parse_if_json_text
from endonym.data.pairs import ENGLISH
from endonym.synth.rows import Row, RowRejected
from endonym.synth.steps import Translate
from endonym.synth.teacher import TEACHER, Teacher
from endonym.synth.translate.retry import check_meaning, translate_with_retries
from endonym.text.numbers import parse_number

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")  # as in GSM8K
_LATEX_COMMAND = re.compile(r"\\(begin|end)\{\w+\}|\\[a-zA-Z]+")
_FREE_FORM_VOTERS = 3  # however few judges there are


class Problem(NamedTuple):
    """A maths or multiple-choice problem. Its worked solution may be empty."""

    question: str
    solution: str
    answer: str
    """A number, LaTeX, the letter of a choice, or words."""
    choices: Sequence[str] = ()

    @classmethod
    def from_row(cls, row: Row) -> "Problem":
        """Parse a row of GSM8K, MATH or ARC, or one with a question, a solution and an answer."""
        row = {name.lower(): value for name, value in row.items()}
        question, solution = row.get("question") or row.get("problem"), str(row.get("solution", ""))
        if not isinstance(question, str) or not question.strip():
            raise ValueError(f"a problem needs a question, but its fields are {', '.join(row)}")
        answer = row.get("answerkey", row.get("answer", extract_last_boxed(solution)))
        choice_columns = [row[letter] for letter in LETTERS[:5].lower() if letter in row]
        if choices := row.get("choices") or row.get("options") or choice_columns:
            texts, letter = _parse_choices(parse_if_json_text(choices), answer)
            return cls(question.strip(), solution.strip(), letter, texts)
        if unsupported := [name for name in row if CHOICE_FIELD_PATTERN.fullmatch(name)]:
            raise ValueError(
                f"its choices are in {', '.join(unsupported)}, but must be one list named choices"
            )
        if not isinstance(answer, str | int | float):
            raise ValueError("its answer must be a single number or text")
        answer = str(answer)
        if "####" in answer:
            solution, _, answer = _CALCULATOR_NOTE.sub("", answer).rpartition("####")
        if not answer.strip():
            raise ValueError("a problem needs an answer, or a solution that ends in \\boxed{}")
        return cls(question.strip(), solution.strip(), answer.strip())

    def is_free_form(self) -> bool:
        """Return whether the answer is in words, so that only a judge can grade an attempt."""
        has_word = re.search(r"[^\W\d_]{3}", _LATEX_COMMAND.sub(" ", self.answer))
        return not self.choices and bool(has_word)

    def parts(self) -> list[str]:
        """Return the texts to translate. The answer is among them only if it is in words."""
        parts = [self.question, *self.choices]
        if self.solution:
            parts.append(self.solution)
        if self.is_free_form():
            parts.append(self.answer)
        return parts

    def with_parts(self, parts: list[str]) -> "Problem":
        """Return the translated problem, given the translations of `parts()`."""
        question, *rest = parts
        answer = rest.pop() if self.is_free_form() else self.answer
        solution = rest.pop() if self.solution else ""
        return Problem(question, solution, answer, rest)

    def prompt(self) -> str:
        """Return the question, followed by its lettered choices if it has any."""
        return f"{self.question}\n{format_lettered_choices(self.choices)}".strip()

    def to_row(self) -> Row:
        """Return the output fields. Without a worked solution, the answer serves as one."""
        solution = self.solution or self.answer
        if self.choices and not self.solution:
            solution = f"{self.answer}. {self.choices[LETTERS.index(self.answer)]}"
        return {"question": self.prompt(), "solution": solution, "answer": self.answer}


def _parse_choices(choices: object, answer: object) -> tuple[list[str], str]:
    """Return the choices' texts and the letter of `answer`, which is a label, text or index."""
    texts = choices.get("text") if isinstance(choices, dict) else choices
    if not isinstance(texts, list) or not 2 <= len(texts) <= len(LETTERS):
        raise ValueError("choices must be a list of 2 to 26 texts")
    texts = [str(text).strip() for text in texts]
    labels = choices.get("label", LETTERS) if isinstance(choices, dict) else LETTERS
    namings = [list(labels)[: len(texts)], texts] if type(answer) is str else [range(len(texts))]
    for names in namings:
        if answer in names:
            return texts, LETTERS[list(names).index(answer)]
    raise ValueError(f"the answer, {answer!r}, is not a choice's label, text or zero-based index")


def check_choices_distinct(english: Sequence[str], translated: Sequence[str]) -> None:
    """Reject the row if two different choices have the same translation."""
    if len(set(map(normalize_answer, translated))) < len(set(map(normalize_answer, english))):
        problem = "Two of the choices have become the same."
        raise RowRejected("meaning", problem, "\n".join(translated))


async def translate_problem(teacher: Teacher, problem: Problem, step: Translate) -> Row:
    """Translate a problem, and require that a solver still reaches its answer.

    If the solver also fails in English, its failure says nothing about the translation. The row is
    then kept, and tagged as `solver_limited`.
    """
    solver = step.solver or TEACHER

    async def build_row(parts: list[str]) -> Row:
        translated = problem.with_parts(parts)
        check_choices_distinct(problem.choices, translated.choices)
        is_solved = await _solves(teacher, solver, translated, problem, teacher.language.code)
        if not is_solved and await _solves(teacher, solver, problem, problem, ENGLISH):
            feedback = "It no longer leads to the right answer, so its meaning has changed."
            raise RowRejected("solving", feedback, translated.prompt())
        if step.judged:
            await check_meaning(teacher, problem.parts(), parts)
        return translated.to_row() | {"original": problem.to_row(), "solver_limited": not is_solved}

    return await translate_with_retries(teacher, problem.parts(), build_row)


async def _solves(
    teacher: Teacher, solver: str, problem: Problem, gold: Problem, language: str
) -> bool:
    """Return whether the solver, given only the question of `problem`, reaches `gold`'s answer."""
    expected = f"{gold.solution}\nAnswer: {gold.answer}"
    if not gold.choices:
        expected += f" \\boxed{{{gold.answer}}}"
    reply = await teacher.ask(
        "solve", problem.prompt(), expected, model=solver, choice=bool(gold.choices)
    )
    if reply.cut_off or not reply.text:
        if language == ENGLISH:  # The solver never finished, which is not the same as failing.
            raise RowRejected("unsolved", "The solver's reply was empty or cut off in English too.")
        return False
    if gold.choices:
        return _picked_letter(reply.text, problem.choices) == gold.answer
    if gold.is_free_form():
        case = {"question": gold.prompt(), "right answer": gold.answer, "attempt": reply.text}
        return await teacher.majority_vote("answer", case, _FREE_FORM_VOTERS)
    return teacher.is_dry_run or _has_answer(reply.text, gold.answer, language)


def _picked_letter(reply: str, choices: Sequence[str]) -> str | None:
    """Return the letter that the reply's last line chooses, or else that the whole reply does."""
    letters = list(LETTERS[: len(choices)])
    for text in (reply.splitlines()[-1], reply):
        if (index := extract_letter(text, letters, choices)) is not None:
            return letters[index]
    return None


def _has_answer(reply: str, answer: str, language: str) -> bool:
    """Return whether a reply ends in the number or the LaTeX expression `answer`."""
    # The question keeps the English number format, and the solver may use that or the language's.
    number = parse_number(answer, ENGLISH)
    if number is not None and any(
        final_number_equals(reply, number, number_format) for number_format in {language, ENGLISH}
    ):
        return True
    return "\\" in reply and bool(math_answer_equals(reply, answer, ENGLISH))
