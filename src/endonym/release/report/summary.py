"""What a report opens with: whether it worked, and what to try next."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from endonym.data.scores import BITS, Change, Contrast, Evaluation, Sample
from endonym.pipeline.lineage import Entry
from endonym.release.provenance import evaluations_in, of_kind
from endonym.release.report.comparison import Comparison
from endonym.text.languages import language_name

_REPLIES = 2
_FORGOTTEN = 1.05
_FEW_BYTES = 2  # in a token
_TEACHERS = ("write passages", "write precision", "write tools", "translate")


class Answer(NamedTuple):
    sentences: list[str]
    models: list[str]
    rows: list[tuple[Contrast, list[Change | None]]]
    """Each task's headline, for each of the models."""
    replies: list[dict[str, Sample]]
    advice: list[str]


def answer(entries: list[Entry], found: list[Comparison]) -> Answer:
    """From the tasks that several models were scored on, or else from what training watched."""
    several = [one for one in found if len(one.contrast.changes) > 1]
    several = [one for one in several if one.contrast.items_digest] or several
    contrasts = sorted((one.contrast for one in several), key=_is_english)
    models = list(dict.fromkeys(change.model for c in contrasts for change in c.changes))
    by_model = [{change.model: change for change in c.changes} for c in contrasts]
    evaluations = evaluations_in(entries)
    replied = {t.items_digest for e in evaluations for t in e.tasks.values() if t.kind == "reply"}
    written = [one for one in several if one.contrast.items_digest in replied]
    advice = _on_scores(contrasts), _on_training(entries), _on_tokens(evaluations), _on_use(entries)
    return Answer(
        sentences=[*(_moved(c) for c in contrasts if c.metric == BITS), *_noted(found)],
        models=models,
        rows=[(c, list(map(own.get, models))) for c, own in zip(contrasts, by_model, strict=True)],
        replies=[sample for one in written[:1] for sample in one.samples[:_REPLIES]],
        advice=list(dict.fromkeys(chain(*advice))),
    )


def _is_english(contrast: Contrast) -> bool:
    return contrast.language == "eng" or (not contrast.language and "English" in contrast.task)


def _moved(contrast: Contrast) -> str:
    first, *_, last = contrast.changes
    before, after = first.score.value, last.score.value
    told = (
        f"{contrast.label()}: {last.model} needs {after:.3f} bits per byte, "
        f"{abs(after / before - 1):.1%} {'fewer' if after < before else 'more'} than {before:.3f}"
    )
    told += f" ({last.verdict})." if last.verdict else "."
    if (gap := last.difference) and gap.low is not None and gap.high is not None:
        told += (
            f" The change is {gap.value / before:+.1%}, with a paired 95% interval of "
            f"{gap.low / before:+.1%} to {gap.high / before:+.1%} over {gap.count:,} documents."
        )
    return told


def _noted(found: list[Comparison]) -> list[str]:
    """For each task, what could make its scores mislead."""
    contrasts = (one.contrast for one in found if one.contrast.notes)
    return list(dict.fromkeys(f"{c.label()}: {' '.join(c.notes)}" for c in contrasts))


def _on_tokens(evaluations: list[Evaluation]) -> Iterator[str]:
    tasks = [task for one in evaluations[-1:] for task in one.tasks.values()]
    for task in (task for task in tasks if task.kind == "bits" and task.language != "eng"):
        facts = task.model_extra or {}
        if (size := facts.get("bytes", _FEW_BYTES) / facts.get("tokens", 1)) < _FEW_BYTES:
            name = language_name(task.language) if task.language else "this text"
            yield f"A token holds only {size:.1f} bytes of {name}. Try `tokenizer extend`."


def _on_use(entries: list[Entry]) -> Iterator[str]:
    teachers = [one.manifest.settings["endpoint"] for one in of_kind(entries, *_TEACHERS)]
    if any(of_kind(entries, "sft")) and teachers and not any(teachers):
        yield "No teacher wrote its conversations. For real answers, give `init` an `--endpoint`."
    for file in (f for e in of_kind(entries, "export") for f in e.manifest.results["files"]):
        if (file.get("divergence") or 0) > 0.1:
            yield f"{file['file']} strays far from the original. Export with more bits."
    if any(of_kind(entries, "export")):
        yield "Have a speaker read its replies before anybody relies on them."


def _on_scores(contrasts: list[Contrast]) -> Iterator[str]:
    for contrast in contrasts:
        first, *_, last = contrast.changes
        before, after = first.score.value, last.score.value
        if contrast.metric == BITS and _is_english(contrast):
            if after > _FORGOTTEN * before:
                yield "English got worse. Give it more weight in the mix, or lower the rate."
        elif contrast.metric == BITS and (after >= before or last.verdict == "no clear change"):
            yield f"{contrast.label()} did not clearly improve. Train on more text like it."
        elif contrast.metric == "language" and after < 0.8:
            yield f"Only {after:.0%} of replies are sound and in the language. Tune on more."
        elif contrast.metric == "loop_rate" and after > 0.1:
            yield f"{after:.0%} of its replies loop or fail. Try `loops` and `ftpo`."


def _on_training(entries: list[Entry]) -> Iterator[str]:
    for entry in of_kind(entries, "train"):
        stream, *_, epochs = entry.manifest.tables[0].rows[0]
        if "memorising" in entry.manifest.results.get("alarms", ()):
            yield f"`{entry.name}` memorised its text. Train it for fewer epochs."
        elif isinstance(epochs, float) and epochs < 0.9:
            yield f"`{entry.name}` read only {epochs:.0%} of `{stream}`. Give it more tokens."
        elif isinstance(epochs, float) and epochs >= 2.5:
            yield f"`{entry.name}` read `{stream}` {epochs:.1f} times. New text would help most."
