"""Names the settings of a step that would do nothing, since each is likely a mistake."""

from collections.abc import Mapping

from endonym.pipeline.step import Step


def ignored_settings(step: Step, reasons: Mapping[str, str]) -> list[str]:
    """Return a message for each setting in `reasons` that was changed from its default.

    Call it from `lacks`, not from a validator: a run that was finished with one must still open.
    """
    fields = type(step).model_fields
    return [
        f"In {step.kind}, --{name.replace('_', '-')} does nothing {why}. Leave it out."
        for name, why in reasons.items()
        if name in step.model_fields_set and getattr(step, name) != fields[name].default
    ]
