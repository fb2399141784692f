"""The fixed rules behind the report's advice on what to try next."""

from collections.abc import Iterator
from itertools import chain

from endonym.data.scores import BITS_PER_BYTE
from endonym.pipeline.lineage import LineageEntry
from endonym.pipeline.mix_table import read_mix_table
from endonym.pipeline.step import OutputType
from endonym.release.provenance import with_kind, with_output
from endonym.release.report.comparison import exported_files
from endonym.release.report.findings import MIN_DRAFT_CHRF, MIN_USABLE_REPLIES
from endonym.release.report.task_results import TaskResult, languages_of, training_runs
from endonym.text.languages import language_name

# The report gives advice when a figure is beyond one of these limits.
_MAX_ENGLISH_RISE = 0.05  # in bits per byte
_MIN_BYTES_PER_TOKEN = 2
_MAX_LOOP_RATE = 0.1
_MAX_DIVERGENCE = 0.1  # nats per token
_FEW_EPOCHS, _MANY_EPOCHS = 0.9, 2.5


def advise(results: list[TaskResult], entries: list[LineageEntry]) -> list[str]:
    """Return what to try next. Names of commands and settings are between backticks."""
    runs = training_runs(entries)
    advice = chain(
        _on_evidence(results, runs),
        _on_training(runs),
        _on_scores(results, runs),
        _on_translation(results, entries),
        _on_tokenizer(results),
        _on_release(entries),
    )
    return list(dict.fromkeys(advice))


def _inputs(runs: list[LineageEntry], field: str) -> bool:
    return any(record.field == field for run in runs for record in run.manifest.inputs)


def _is_undertrained(run: LineageEntry) -> bool:
    """Return whether a run read only a part of its text, which is the first row of its mix."""
    has_text = "corpus" in run.step_type.trained_fields
    return has_text and read_mix_table(run.manifest)[0].epochs < _FEW_EPOCHS


def _on_evidence(results: list[TaskResult], runs: list[LineageEntry]) -> Iterator[str]:
    ours = [result for result in results if not result.is_english]
    translations = [result for result in ours if result.translates_into]
    if runs and ours and not any(each.source.is_independent for each in translations or ours):
        data = "translated sentences" if translations else "text"
        yield (
            f"Score it on {data} from another source, such as news or a book: give the files to "
            "`init` as `--test`, or to `eval` as `--task`."
        )


def _on_training(runs: list[LineageEntry]) -> Iterator[str]:
    for run in runs:
        if "corpus" not in run.step_type.trained_fields:
            continue
        name, text = f"`{run.name}`", read_mix_table(run.manifest)[0]
        if "memorising" in run.manifest.results.get("alarms", ()):
            yield f"{name} memorised its text. Train it for fewer epochs."
        elif _is_undertrained(run):
            yield (
                f"{name} read only {text.epochs:.0%} of its text. Train for longer first: raise "
                "its `tokens`, or give `init` more `--hours` or a GPU."
            )
        elif text.epochs >= _MANY_EPOCHS:
            yield f"{name} read its text {text.epochs:.1f} times. New text would help more."


def _on_scores(results: list[TaskResult], runs: list[LineageEntry]) -> Iterator[str]:
    for result in results:
        metric, value = result.contrast.metric, result.score.value
        if metric == BITS_PER_BYTE and result.baseline and runs:
            if not result.is_english and not result.has_improved:
                yield f"{result.label} did not clearly improve. Train on more text like it."
            elif result.is_english and result.relative_change > _MAX_ENGLISH_RISE:
                yield _english_advice(runs)
        elif result.tests_replies and value < MIN_USABLE_REPLIES:
            yield (
                "For better replies, give `train` more `conversations`: real questions and "
                "answers, or those that a stronger model writes (`init --teacher` or `--endpoint`)."
            )
        elif metric == "loop_rate" and value > _MAX_LOOP_RATE:
            yield f"{value:.0%} of its replies loop or fail. Try `loops` and `ftpo`."


def _english_advice(runs: list[LineageEntry]) -> str:
    if any("max_kl" in run.manifest.results for run in runs):
        return "To keep more English, lower `max_kl` in `train`, or add English text to `replay`."
    return "To keep more English, run `rehearse`, and give its output to `train` as `replay`."


def _on_translation(results: list[TaskResult], entries: list[LineageEntry]) -> Iterator[str]:
    runs = training_runs(entries)
    if not runs or not languages_of(results):
        return
    scores = [result.score.value for result in results if result.translates_into]
    if not _inputs(runs, "pairs"):
        if min(scores, default=0) < MIN_DRAFT_CHRF:
            yield (
                "To teach it to translate, give `init` translated sentences, word lists, or the "
                "same documents in both languages. `train` takes them as `pairs`."
            )
    elif scores and not any(map(_is_undertrained, runs)):
        if min(scores) < MIN_DRAFT_CHRF:
            yield "For better translation, add `pairs` on more topics, or use a larger `base`."
        if max(scores) >= MIN_DRAFT_CHRF and not any(with_kind(entries, "backtranslate")):
            yield (
                "If you have text on other topics with no translation, `backtranslate` makes pairs "
                "from it. Run `init` again with this model as `--teacher`. It is tested first."
            )


def _on_tokenizer(results: list[TaskResult]) -> Iterator[str]:
    """Advise extending the tokenizer if the model's tokens are very short."""
    for result in results:
        counts, language = result.scores.model_extra or {}, result.contrast.language
        if result.scores.kind != "bits" or result.is_english or not counts.get("tokens"):
            continue
        if (size := counts["bytes"] / counts["tokens"]) < _MIN_BYTES_PER_TOKEN:
            name = language_name(language) if language else "this text"
            yield f"A token holds only {size:.1f} bytes of {name}. Try `tokenizer extend`."


def _on_release(entries: list[LineageEntry]) -> Iterator[str]:
    for file in exported_files(entries):
        if (file.get("divergence") or 0) > _MAX_DIVERGENCE:
            yield f"{file['file']} differs a lot from the original. Export with more bits."
    if any(with_output(entries, OutputType.GGUF)):
        yield "Have a speaker read its replies before anybody relies on them."
