"""What every kind of training does before the loop: check that it fits, and set up the watch."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from endonym.checks.langid import load_identifier
from endonym.data.composition import Composition, rehearsers_behind
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.device import device_kind
from endonym.model.load import context_of, load_vocabulary
from endonym.pipeline.ancestry import TrainingRun
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source, distinct_names, printable
from endonym.text.english import built_in_english
from endonym.train.data.tokenized_corpus import Text, count_trained
from endonym.train.data.validation_sets import Panels, independent_panels
from endonym.train.distributed import launch as ranks
from endonym.train.engine.hyperparams import regime_for, within
from endonym.train.engine.init_model import empty_model
from endonym.train.engine.memory import check_fits, dtype_for, sizes_of
from endonym.train.engine.run_spec import Order, Supply, seed_of
from endonym.train.engine.summary import outcome_of
from endonym.train.objectives.ftpo import Preferences
from endonym.train.steps import Ftpo, Training

VALIDATION_BYTES = 100_000
_LEAST_WATCHED = 4000
OWN_ENGLISH = "English (built in)"


@dataclass
class Preparation:
    step: Training
    job: Job
    panels: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    composition: Composition = field(default_factory=Composition)
    """What is trained on, for the model's card."""

    def __post_init__(self) -> None:
        (self.origin,) = self.job.sources["base"] or self.job.sources["tokenizer"]
        self.vocabulary = load_vocabulary(self.origin)
        model = empty_model(self.step, self.origin, self.vocabulary)
        self.step = within(self.step, context_of(model), self.origin.name)
        self.sizes, self.processes = sizes_of(model), ranks.how_many(self.step.processes)
        self._check_settings()
        check_fits(self.sizes, self.step, self.processes)
        sources = self.job.sources["validation"]
        for name, source in zip(distinct_names(sources), sources, strict=True):
            self.panels[name] = sampled_texts(
                open_corpus(self.job, [source], whole=True), VALIDATION_BYTES
            )

    def _check_settings(self) -> None:
        """Refuse settings that would do nothing, with this model and on this machine."""
        step, layers = self.step, self.sizes.layers
        faults = step.lacks()
        if step.gpu_memory and device_kind() != "cuda":
            faults.append("--gpu-memory does nothing here, since there is no GPU. Leave it out.")
        if step.recompute and step.recompute > layers:
            faults.append(f"--recompute is {step.recompute}, but the model has {layers} layers.")
        if step.processes not in (None, self.processes) and not isinstance(step, Ftpo):
            faults.append(
                f"--processes does nothing under torchrun, which has started {self.processes}. "
                "Leave it out."
            )
        if faults:
            raise UserError("\n".join(faults))

    def add_texts(
        self, streams: list[tuple[Corpus, Text, int]], first_place: int, held_out: Panels
    ) -> None:
        """Count the documents that will be trained on, and check the panels against them.

        Each of `streams` has its number of rows. They stand in the mix from `first_place` on.
        """
        sources = self.job.sources
        rehearsers = rehearsers_behind([*sources.get("corpus", ()), *sources.get("replay", ())])
        for place, (corpus, text, rows) in enumerate(streams, first_place):
            stream = text.stream(self.vocabulary.start, seed_of(self.step, place))
            tokens = stream.trained_of_each(rows * self.step.context)
            count_trained(self.composition, corpus, tokens, rehearsers)
        training, heads = [], []
        for corpus, (packed, left_out, tail), _ in streams:
            if tail:
                head = packed.documents().row(tail.row)[: -tail.tokens]
                heads.append(self.vocabulary.plain.decode(head.tolist()))
            training.append((corpus, np.append(left_out, tail.row) if tail else left_out))
        self.panels, warnings = independent_panels(
            self.panels, held_out, training, heads, self.job.workers
        )
        self.warnings += warnings

    def train(
        self,
        supplies: list[Supply],
        counts: np.ndarray,
        table: Table,
        licenses: list[str],
        repetition: float = 0,
        tokenizer: Source | None = None,
        preferences: Preferences | None = None,
    ) -> Outcome:
        """`table` has each stream's tokens: all of them, those trained on, their share, epochs."""
        step, job = self.step, self.job
        for name, size, tokens, share, epochs in table.cells():
            say(f"{name}: {tokens} tokens ({share} of the mix), {epochs} epochs of its {size}")
        if step.embeddings_first and step.is_lora() and not step.embedding_rate:
            raise UserError("With LoRA, --embeddings-first needs an --embedding-rate.")
        room = watched_bytes(int(counts.sum()) * step.context)
        self.panels = {name: _first(texts, room) for name, texts in self.panels.items()}
        if step.base:
            self.panels[OWN_ENGLISH] = built_in_english(room)
        identify = load_identifier(None).identify
        order = Order(
            step=step,
            origin=self.origin,
            tokenizer=tokenizer or self.origin,
            regime=regime_for(step, int(counts.sum()), self.sizes.width, repetition),
            dtype=dtype_for(step, self.sizes),
            supplies=supplies,
            counts=counts,
            preferences=preferences,
            panels=self.panels,
            english=[
                n for n, texts in self.panels.items() if identify("\n".join(texts), "en") == "en"
            ],
            record=(record := self._record()),
            out=job.out,
            checkpoint=job.checkpoint,
            logs=job.logs,
            workers=job.workers,
        )
        outcome = outcome_of(order, ranks.lead(order, self.processes, job.scratch), table)
        inherited = self.origin.manifest.licenses if self.origin.manifest else []
        outcome.licenses = sorted({*inherited, *licenses})
        outcome.results |= record.results
        outcome.warnings += self.warnings
        return outcome

    def _record(self) -> TrainingRun:
        """Describe the run's inputs. A manifest names only the folder above a glob."""
        sources = [(name, one) for name, group in self.job.sources.items() for one in group]
        given = [Path(path).expanduser() for _, path in self.step.inputs()]
        globs = {
            source.digest: printable(os.path.relpath(path, source.path))
            for (_, source), path in zip(sources, given, strict=True)
            if not source.on_hub and not path.exists()
        }
        folder = self.job.checkpoint.resolve()
        return TrainingRun(
            folder=folder,
            kind=self.step.kind,
            settings=self.step.settings(),
            inputs=[source.record(name, folder) for name, source in sources],
            results={"data": self.composition.stored()} | ({"globs": globs} if globs else {}),
        )


def watched_bytes(tokens: int) -> int:
    """Of each panel. In a short run, scoring more would take longer than the training."""
    return max(_LEAST_WATCHED, tokens // 8)


def _first(texts: list[str], size: int) -> list[str]:
    """The last of them may be cut short."""
    kept = []
    for text in texts:
        if size > 0:
            kept.append(text.encode()[:size].decode(errors="ignore") or text[:1])
        size -= len(text.encode())
    return kept


def shares_table(names: list[str], unique: list[int], trained: list[int]) -> Table:
    rows: list[list[str | int | float | None]] = [
        [name, size, tokens, tokens / sum(trained), tokens / size]
        for name, size, tokens in zip(names, unique, trained, strict=True)
    ]
    columns = ["stream", "tokens", "trained on", "share", "epochs"]
    return Table(title="Mix", columns=columns, rows=rows)
