"""Errors that the user can fix. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """A problem with the user's input or setup.

    Its message says what happened, where, and what to do.
    """


class ResumableError(UserError):
    """A step stopped early but its work is intact, so the same command resumes it."""


class EmptyResultError(UserError):
    """A step has nothing to write. If a recipe marks the step `optional`, the run goes on."""


class NothingAcceptedError(EmptyResultError, ResumableError):
    """Every row of a step was rejected. Its work is kept, so that the user can read why."""


class PromptTooLongError(UserError):
    """A prompt leaves no room for a reply in the model's context."""


class RefusedPromptError(UserError):
    """A server will not answer this prompt, though it answers others."""


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message. Some libraries add pages of detail to it."""
    return str(error).strip().partition("\n")[0]


def describe_error(error: Exception) -> str:
    """Return an error's type and message in one line. For `torch.compile`, describe its cause."""
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {first_line(cause)[:200]}"


def suggest(name: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the closest valid name, or all of them if none is close."""
    names = list(valid)
    if closest := get_close_matches(name, names, n=1):
        return f"Did you mean '{closest[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none."
