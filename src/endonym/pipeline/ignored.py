"""Reports settings that would have no effect, because each is probably a mistake."""

from collections.abc import Mapping

from endonym.pipeline.step import Step


def ignored_settings(step: Step, reasons: Mapping[str, str]) -> list[str]:
    """Return a message for each setting in `reasons` that was changed from its default.

    Call this from `Step.missing_requirements`, not from a validator: a recipe whose step has
    already finished with such a setting must still load.
    """
    fields = type(step).model_fields
    return [
        f"In {step.kind}, --{name.replace('_', '-')} does nothing {reason}. Leave it out."
        for name, reason in reasons.items()
        if name in step.model_fields_set and getattr(step, name) != fields[name].default
    ]
