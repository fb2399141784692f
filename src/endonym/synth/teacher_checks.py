"""Test the teacher and the judges before any row is made, to find what they are too weak for."""

from collections.abc import Sequence
from functools import partial

from endonym.client.scheduler import RequestScheduler
from endonym.data.pairs import ENGLISH
from endonym.pipeline.ancestry import ancestry
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import no_progress
from endonym.synth.rows import Skill
from endonym.synth.steps import MIN_CHRF_FOR_REPLIES, MIN_CHRF_FOR_REQUESTS
from endonym.synth.teacher import TEACHER, Teacher
from endonym.synth.translate.measure import Measurement, held_out_pairs, measure_teacher

_MIN_CHRF: dict[Skill, tuple[float, float]] = {  # into the language, and into English
    Skill.TRANSLATES: (MIN_CHRF_FOR_REQUESTS, MIN_CHRF_FOR_REQUESTS),
    Skill.READS: (0, MIN_CHRF_FOR_REPLIES),
    Skill.WRITES: (MIN_CHRF_FOR_REPLIES, 0),
}


def check_translation(
    teacher: Teacher, scheduler: RequestScheduler, job: Job, round_trip: Sequence[str]
) -> Measurement | None:
    """Measure the teacher's translations, if there is anything to measure them on.

    Record in `teacher` how it is best asked, and which skills it lacks.
    """
    step = teacher.step
    runs = ancestry(*job.sources["teacher"]).runs
    if any(record.field == "pairs" for run in runs for record in run.trained_inputs()):
        teacher.knows_translation_request = True
        teacher.translator = teacher.translator._replace(system_prompt="")
    pairs = held_out_pairs(job, ENGLISH)
    scores = None
    if step.language != ENGLISH and (pairs or round_trip):
        generate = partial(scheduler.replies, teacher.clients[TEACHER])
        scores = measure_teacher(
            generate, teacher.translator, ENGLISH, pairs, round_trip, step.test_size
        )
        teacher.translator = scores.translator
        for skill, minimums in _MIN_CHRF.items():
            if step.min_chrf is not None:
                minimums = (minimums[0] and step.min_chrf, minimums[1] and step.min_chrf)
            if shortfall := scores.shortfall(*minimums):
                teacher.weaknesses[skill] = f"The teacher is too weak. {shortfall}"
    return scores


def check_judges(teacher: Teacher, scheduler: RequestScheduler) -> list[str]:
    """Remove each judge that fails the sanity check, and return a warning for it.

    If no judge is left, no row can be checked. A step with a server then stops. One
    with a local teacher, which may be a model that a recipe has just trained, skips those rows.
    """
    judges = teacher.judges
    indices = range(len(judges))
    mistakes = list(scheduler.map(teacher.sanity_check, indices, len(judges), no_progress))
    if all(mistakes):
        problem = (
            f"The judge {mistakes[0]}, so it cannot check the rows. Name a stronger model with "
            "--judges. By default, the teacher is the judge."
        )
        if not teacher.step.teacher:
            raise UserError(problem)
        judged = [Skill.READS, Skill.WRITES] + [Skill.TRANSLATES] * teacher.step.judges_reverse_rows
        teacher.weaknesses = dict.fromkeys(judged, problem) | teacher.weaknesses
        return []
    teacher.judges = [judges[index] for index in indices if not mistakes[index]]
    return [
        f"The judge {teacher.clients[judge].name} {mistake}, so only the other judges vote."
        for judge, mistake in zip(judges, mistakes, strict=True)
        if mistake
    ]
