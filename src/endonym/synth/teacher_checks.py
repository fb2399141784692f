"""Test the teacher and the judges before any row is made, to find what they are too weak for."""

from collections.abc import Collection, Sequence
from functools import partial

from endonym.client.scheduler import RequestScheduler
from endonym.data.pairs import ENGLISH
from endonym.pipeline.errors import EmptyResultError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import no_progress
from endonym.synth.generate.english_question import write_english_question
from endonym.synth.rows import RowRejected, Skill
from endonym.synth.steps import MIN_CHRF_FOR_REPLIES, MIN_CHRF_FOR_REQUESTS
from endonym.synth.teacher import TEACHER, Teacher
from endonym.synth.translate.measure import Measurement, held_out_pairs, measure_teacher
from endonym.synth.translate.teacher_history import without_trained_pairs

_MIN_CHRF: dict[Skill, tuple[float, float]] = {  # into the language, and into English
    Skill.ASKS: (MIN_CHRF_FOR_REQUESTS, MIN_CHRF_FOR_REQUESTS),
    Skill.READS: (0, MIN_CHRF_FOR_REPLIES),
    Skill.WRITES: (MIN_CHRF_FOR_REPLIES, 0),
}
QUESTION_TEST_TEXTS: tuple[str, ...] = (
    "The library lends up to ten books at a time, and each may be kept for three weeks.",
    "Salmon return from the sea in autumn to lay their eggs in the river where they hatched.",
    "Children must be vaccinated against measles before they start school.",
    "The village was founded by fishermen who had fled from a storm. Its harbour came later.",
    "Bread rises because yeast turns the sugar in the dough into gas.",
    "A tenant who wants to leave must give the landlord a month's notice in writing.",
    "The harvest festival is held on the first Sunday after the full moon.",
    "Wool is washed in cold water, since heat makes its fibres shrink.",
)
"""Plain, model-written texts, on which a teacher shows that it can write a question."""
_MIN_QUESTION_FRACTION = 0.25


def check_translation(
    teacher: Teacher, scheduler: RequestScheduler, job: Job, round_trip: Sequence[str]
) -> Measurement | None:
    """Measure the teacher's translations, if there is anything to measure them on.

    Record in `teacher` how it is best asked, and which skills it lacks.
    """
    step = teacher.step
    pairs = without_trained_pairs(job, held_out_pairs(job, ENGLISH))
    scores = None
    if step.language != ENGLISH and (pairs or round_trip):
        generate = partial(scheduler.replies, teacher.clients[TEACHER])
        scores = measure_teacher(step, generate, teacher.translator, ENGLISH, pairs, round_trip)
        teacher.translator = scores.translator
        for skill, minimums in _MIN_CHRF.items():
            if step.min_chrf is not None:
                minimums = (minimums[0] and step.min_chrf, minimums[1] and step.min_chrf)
            if shortfall := scores.shortfall(*minimums):
                teacher.weaknesses[skill] = f"The teacher is too weak. {shortfall}"
    return scores


def check_questions(teacher: Teacher, scheduler: RequestScheduler) -> None:
    """Record it as a weakness if the teacher cannot write questions about plain English texts.

    A model that was trained to translate may follow no other instruction. Without this test, it
    would translate every passage before each row failed.
    """

    async def is_usable(text: str) -> bool:
        try:
            return bool(await write_english_question(teacher, text))
        except RowRejected:
            return False

    count = len(QUESTION_TEST_TEXTS)
    usable = sum(scheduler.map(is_usable, QUESTION_TEST_TEXTS, count, no_progress))
    if usable < _MIN_QUESTION_FRACTION * count:
        teacher.weaknesses[Skill.ASKS] = (
            f"The teacher is too weak. It wrote a usable question for {usable} of {count} plain "
            "English texts."
        )


def check_judges(
    teacher: Teacher, scheduler: RequestScheduler, skills: Collection[Skill]
) -> list[str]:
    """Remove each judge that fails the sanity check, and return a warning for it.

    No judge is tested unless a row that will be attempted needs one. If no judge is left, a step
    with a server stops. One with a local teacher, which may be a model that a recipe has just
    trained, skips those rows.
    """
    judged = [Skill.READS, Skill.WRITES] + [Skill.ASKS] * teacher.step.judges_reverse_rows
    if not any(teacher.can(skill) for skill in judged if skill in skills):
        return []
    judges = teacher.judges
    indices = range(len(judges))
    mistakes = list(scheduler.map(teacher.sanity_check, indices, len(judges), no_progress))
    if all(mistakes):
        problem = (
            f"The judge {mistakes[0]}, so it cannot check the rows. Name a stronger model with "
            "--judges. By default, the teacher is the judge."
        )
        if not teacher.step.teacher:
            raise EmptyResultError(problem)
        teacher.weaknesses = dict.fromkeys(judged, problem) | teacher.weaknesses
        return []
    teacher.judges = [judges[index] for index in indices if not mistakes[index]]
    return [
        f"The judge {teacher.clients[judge].name} {mistake}, so only the other judges vote."
        for judge, mistake in zip(judges, mistakes, strict=True)
        if mistake
    ]
