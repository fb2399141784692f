"""Checks the teacher that `init` is given, and sizes the teacher's steps for the user's hours."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from endonym.client.settings import is_server_address, validate_address, validate_variable_name
from endonym.forecast.context import PlanContext
from endonym.model.gguf.llama_cpp import find_gguf
from endonym.pipeline.ancestry import ancestry
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import RECIPE_FILE, find_source
from endonym.pipeline.step import Role
from endonym.synth.steps import Backtranslate, GenerationStep

_TIME_FRACTION = 0.2  # of the recipe's hours, for all of the teacher's steps together
_ASSUMED_STEP_SECONDS = 3600  # for text that is yet to be gathered, and so has no sample
_MIN_ROWS = 10
_MIN_SIZE_FOR_REPLIES = 0.02
_MIN_TEST_SIZE, _MAX_TEST_SIZE = 20, 100


@dataclass(frozen=True)
class TeacherPlan:
    """A recipe's teacher, and how much it is asked to do."""

    settings: dict[str, str]
    """The settings that name the teacher in each of its steps."""
    writes_replies: bool = True
    """Whether the recipe also has steps in which the teacher writes replies. It has none for a
    model that endonym trained, which would only pass on its own errors."""
    request_seconds: float = 0
    """The time, at full size, of the steps in which it writes only requests. 0 until `timed`."""
    reply_seconds: float = 0
    """The same for the other steps."""
    size: float = 1
    """The fraction of each step's full number of rows that there is time for."""

    def timed(self, full_size: PlanContext) -> "TeacherPlan":
        """Return this plan with its times, from the forecast of a recipe that uses it."""
        requests = replies = 0.0
        for name, step in full_size.recipe.steps.items():
            seconds = full_size.forecasts[name].seconds
            seconds = _ASSUMED_STEP_SECONDS if seconds is None else seconds
            if isinstance(step, Backtranslate) or getattr(step, "kinds", ()) == ("reverse",):
                requests += seconds
            elif isinstance(step, GenerationStep) and step.has_teacher:
                replies += seconds
        return replace(self, request_seconds=requests, reply_seconds=replies)

    def within(self, recipe_seconds: float) -> "TeacherPlan":
        """Return this plan, cut down to the teacher's part of a recipe's time.

        If that leaves only a few rows for each step, all of the time goes to the requests.
        """
        allowed = _TIME_FRACTION * recipe_seconds
        size = allowed / max(allowed, self.request_seconds + self.reply_seconds)
        if size >= _MIN_SIZE_FOR_REPLIES:
            return replace(self, size=size)
        return replace(
            self, writes_replies=False, size=allowed / max(allowed, self.request_seconds)
        )

    def count(self, full_count: float) -> int:
        """Return the number of rows for a step, to two significant figures."""
        return int(float(f"{max(_MIN_ROWS, self.size * full_count):.2g}"))

    def test_size(self, full_count: float) -> int:
        """Return the number of pairs to measure on, so that the test is shorter than the step."""
        return min(max(_MIN_TEST_SIZE, self.count(full_count) // 5), _MAX_TEST_SIZE)


def plan_teacher(
    model_path: str | os.PathLike[str] | None,
    endpoint: str | None,
    model: str | None,
    key_variable: str | None,
    out: Path,
) -> TeacherPlan | None:
    """Check the teacher's settings, for a recipe in `out`. Return None if there is no teacher."""
    if not endpoint and (model or key_variable):
        raise UserError("--model and --key-variable describe a teacher. Give its --endpoint too.")
    if model_path and (endpoint or is_server_address(os.fspath(model_path))):
        raise UserError("Name one teacher: a local model as --teacher, or a server as --endpoint.")
    if model_path:
        return _plan_local_teacher(os.fspath(model_path), out)
    if not endpoint:
        return None
    try:
        settings = {
            "endpoint": validate_address(endpoint),
            "model": model,
            "key_variable": key_variable and validate_variable_name(key_variable),
        }
    except ValueError as error:
        raise UserError(f"The teacher's settings are not valid: {error}") from None
    return TeacherPlan({name: value for name, value in settings.items() if value})


def _plan_local_teacher(name: str, out: Path) -> TeacherPlan:
    from endonym.plan.read_model import read_model_info  # this imports torch

    if Path(name, RECIPE_FILE).is_file():
        raise UserError(f"{name} is a whole run. Give its model: --teacher {Path(name, 'adapted')}")
    source = find_source(name, Role.MODEL, hashed=False)
    runs = ancestry(source).runs
    if any(run.folder.parent == out.resolve() for run in runs):
        raise UserError(
            f"{name} was trained in {out}, so this recipe would replace its own teacher. Give "
            "another folder as --out."
        )
    # llama.cpp runs some models that transformers cannot read.
    if not find_gguf(source) and not read_model_info(source).is_chat:
        raise UserError(
            f"{name} is not a chat model, so it cannot be a teacher. Chat models often have "
            "'Instruct' or '-it' in their names."
        )
    return TeacherPlan({"teacher": name}, writes_replies=not runs)
