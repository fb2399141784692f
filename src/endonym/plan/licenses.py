"""Warns about the licences of the text that a recipe will drop or train on."""

from collections.abc import Callable

from endonym.corpus.license_filter import drop_reason
from endonym.corpus.steps import Gate
from endonym.pipeline.licenses import Terms, terms_of
from endonym.plan.text_stats import Text

_DEFAULT_GATE = Gate(corpus="text")
_NAMED = 5  # the most licences that one warning names


def after_gate(text: Text, gate: Gate = _DEFAULT_GATE) -> Text:
    """Return the part of `text` that `gate` keeps."""
    return text.with_licenses(lambda name: not drop_reason(gate, name))


def gate_warnings(text: Text, gate: Gate) -> list[str]:
    """Say how much text `gate` will drop, and how to keep it."""
    if dropped := _describe(text, lambda name: bool(drop_reason(gate, name))):
        return [
            f"{dropped} will be dropped because of its licence. If you have the right to use it, "
            "list that licence under `allow` in the gate step."
        ]
    return []


def training_warnings(name: str, text: Text) -> list[str]:
    """Say how much of the training input `name` has a closed licence, or an unknown one."""
    warnings = []
    if closed := _describe(text, lambda license: bool(drop_reason(_DEFAULT_GATE, license))):
        warnings.append(
            f"{name}: {closed} has a closed licence and will be trained on. You may not be "
            "allowed to share the model."
        )
    if unknown := _describe(text, lambda license: terms_of(license) is Terms.UNKNOWN):
        warnings.append(
            f"{name}: {unknown} has no known licence and will be trained on. If you know the "
            "licence, give it as `license` in the ingest step."
        )
    return warnings


def _describe(text: Text, matches: Callable[[str], bool]) -> str:
    """Describe the text whose licence matches, as '12% of the text (NAME)'; empty if none."""
    fractions = {name: fraction for name, fraction in text.licenses.items() if matches(name)}
    if not fractions:
        return ""
    names = [name for name in sorted(fractions, key=lambda n: -fractions[n]) if name][:_NAMED]
    amount = f"{max(sum(fractions.values()), 0.01):.0%} of the text"
    return f"{amount} ({', '.join(names)})" if names else amount
