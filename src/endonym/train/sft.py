"""`sft`: conversations in the model's template, with the loss on the replies alone."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import BinaryIO

import numpy as np
import orjson

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of
from endonym.data.composition import Origin
from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.documents import license_of
from endonym.model.chat.loss_mask import Labelled, Transcript, labelled, transcripts
from endonym.model.chat.renderer import Format
from endonym.model.chat.template import fit_template
from endonym.model.load import ends_in
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import KEPT, Outcome, Tally
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source, distinct_names
from endonym.text.batching import by_size
from endonym.text.fast_tokenize import BulkEncoder
from endonym.text.languages import language_code
from endonym.train.data.bin_packing import Example, Examples, store
from endonym.train.data.text_dataset import UNTRAINED
from endonym.train.data.tokenized_corpus import Text, pack
from endonym.train.engine.hyperparams import with_embeddings
from endonym.train.engine.run_spec import Supply, seed_of
from endonym.train.engine.setup import Preparation, shares_table
from endonym.train.steps import Sft

REPLAY_UNTIL = 0.8
_SHOWN = 3  # conversations in a preview


def sft(step: Sft, job: Job) -> Outcome:
    ready = Preparation(step, job)
    vocabulary, context = ready.vocabulary, ready.step.context
    form, was_chat = _chat_format(ready, step)
    if not was_chat and step.is_lora() and not step.embedding_rate:
        # Its markers were never trained, and no adapter on the layers could make it write them.
        ready = Preparation(with_embeddings(step), job)
    vocabulary.saved.save_pretrained(tokenizer := job.place("tokenizer"))

    with (job.out / "rejected.jsonl").open("wb") as rejected:
        reader = _Reader(job.sources["conversations"], form, context, step.limit, rejected)
        chats = store(reader.examples(), context, job.place("examples") / "pairs")
    tally = Tally(sources={name: dict(fates) for name, fates in reader.fates.items()})
    if not tally.kept:
        dropped = ", ".join(f"{count:,} {why}" for why, count in tally.dropped.items())
        why = f"{dropped or 'there are none'}. {reader.refusal}".strip()
        raise UserError(f"No conversation is left to train on: {why}")
    size = int(chats.counts.sum())
    told = f"{tally.kept:,} of {tally.read:,} conversations, with {size:,} tokens in their replies"
    if job.dry:
        return Outcome(summary="\n\n".join([*reader.shown, f"{told}. Nothing was trained."]))
    say(f"What is trained on is marked:\n{reader.shown[0]}")

    outcome = _train(ready, step, chats, Source("", tokenizer, {}, ""), reader)
    outcome.summary = f"{told}; {outcome.summary}"
    outcome.documents = tally
    outcome.results |= {"reply_tokens": size, "name": step.name, "kinds": reader.kinds}
    outcome.results["languages"] = sorted(reader.languages)
    faults = {"were rejected; see rejected.jsonl": tally.read - tally.kept}
    faults["lost their last turns, which did not fit --context"] = reader.shortened
    outcome.warnings += [f"{n:,} conversations {what}." for what, n in faults.items() if n]
    return outcome


def _chat_format(ready: Preparation, step: Sft) -> tuple[Format, bool]:
    """Fits the tokenizer for chat, and says whether the model knew its markers."""
    vocabulary, ends = ready.vocabulary, ends_in(ready.origin)
    was_chat = Format(vocabulary, ends).is_chat
    fit_template(
        vocabulary, step.name and f"You are {step.name}." if step.system is None else step.system
    )
    form, saved = Format(vocabulary, ends), vocabulary.saved
    if not form.is_chat:  # so that every program stops where a turn ends
        saved.bos_token = saved.convert_ids_to_tokens(vocabulary.start)
        saved.eos_token = saved.convert_ids_to_tokens(form.end_of_turn)
    return form, was_chat


def _train(
    ready: Preparation, step: Sft, chats: Examples, tokenizer: Source, reader: "_Reader"
) -> Outcome:
    job, context, size = ready.job, ready.step.context, int(chats.counts.sum())
    rows = max(1, round(step.epochs * len(chats.counts)))
    reads = chats.stream(ready.vocabulary.start, seed_of(step, 0)).times_read(rows).tolist()
    for (origin, is_first, tokens), times in zip(reader.origins, reads, strict=True):
        if times:
            ready.composition.add(origin, is_first, times * tokens)
    supplies: list[Supply] = [chats]
    licenses = sorted(reader.licenses)
    names, unique, counts = ["replies"], [size], np.array([[rows]])
    trained, corpora = [round(size * rows / len(chats.counts))], []
    if job.sources["replay"]:
        corpora.append(open_corpus(job, job.sources["replay"]))
        packed = pack(job, corpora[0], BulkEncoder(ready.vocabulary.plain), ready.vocabulary.end)
        raw = max(1, round(rows * step.replay_share / (1 - step.replay_share)))
        last = min(rows, round((rows + raw) * (1 - REPLAY_UNTIL)))
        counts = np.array([[rows - last, raw], [last, 0]])
        supplies.append(text := Text(packed, np.empty(0, int)))
        ready.add_texts([(corpora[0], text, raw)], 1, {})
        names, unique = [*names, "replay"], [size, int(packed.sizes.sum())]
        trained.append(raw * context)
        licenses += corpora[0].licenses
    table = shares_table(names, unique, trained)
    outcome = ready.train(supplies, counts, table, licenses, tokenizer=tokenizer)
    outcome.warnings += unread_warnings(corpora)
    return outcome


class _Reader:
    """Every conversation is trained on, or is written down with the reason."""

    def __init__(
        self,
        sources: list[Source],
        form: Format,
        context: int,
        limit: int | None,
        rejected: BinaryIO,
    ) -> None:
        self._sources, self._form, self._context, self._rejected = sources, form, context, rejected
        self._limit = limit
        self.fates: dict[str, Counter[str]] = {n: Counter() for n in distinct_names(sources)}
        self.licenses = {name for s in sources if s.manifest for name in s.manifest.licenses}
        self.languages: set[str] = set()
        self.kinds: Counter[str] = Counter()
        self.origins: list[tuple[Origin, bool, int]] = []
        """For each example: its origin, whether it begins a conversation, and its reply tokens."""
        self.shown: list[str] = []
        self.shortened, self.refusal = 0, ""

    def examples(self) -> Iterator[Example]:
        for name, source in zip(self.fates, self._sources, strict=True):
            for batch in by_size(self._transcripts(source, name), lambda _: 1, 512):
                found = labelled(self._form, [one for _, some, *_ in batch for one in some])
                for id, some, refusal, origin in batch:
                    whole = [next(found) for _ in some]
                    fitting = [part for one in whole if (part := self._fitting(one))]
                    reason = KEPT if fitting else "too_long" if whole else "no_reply"
                    self.fates[name][reason := "template" if refusal else reason] += 1
                    self.shortened += 0 < _length(fitting) < _length(whole)
                    if not fitting:
                        line = {"id": id, "source": name, "reason": reason, "evidence": refusal}
                        self._rejected.write(orjson.dumps(line) + b"\n")
                    elif len(self.shown) < _SHOWN:
                        self.shown.append(preview(self._form, fitting[-1]))
                    for number, (ids, trained) in enumerate(fitting):
                        targets = np.where(trained[1:], ids[1:], UNTRAINED)
                        self.origins.append((origin, not number, tokens := int(trained[1:].sum())))
                        yield Example(ids[:-1], targets, (tokens,))

    def _transcripts(
        self, source: Source, name: str
    ) -> Iterator[tuple[object, list[Transcript], str, Origin]]:
        origins: dict[Origin, Origin] = {}  # so that rows share one copy of each
        for number, (place, fields) in enumerate(islice(read_rows(source), self._limit), 1):
            refusal, some = "", []
            try:
                some = list(transcripts(self._form, chat_of(fields)))
            except ValueError as error:
                raise UserError(f"{place}: {error}.") from None
            except UserError as error:
                self.refusal = refusal = str(error)
            self.licenses |= {license_of(fields) or "unknown"} - {"unknown"}
            with suppress(ValueError):
                self.languages.add(language_code(str(fields.get("language", ""))))
            self.kinds[str(fields.get("kind", "conversation"))] += 1
            origin = Origin.of_row(fields, name, "conversations")
            yield fields.get("id", number), some, refusal, origins.setdefault(origin, origin)

    def _fitting(self, one: Labelled) -> Labelled | None:
        """Up to the last reply that fits whole. One without its end would teach it not to stop."""
        ends = np.flatnonzero(one.trained & ~np.append(one.trained[1:], False)) + 1
        ends = ends[ends <= self._context + 1]
        return Labelled(one.ids[: ends[-1]], one.trained[: ends[-1]]) if len(ends) else None


def _length(some: list[Labelled]) -> int:
    return sum(len(one.ids) for one in some)


def preview(form: Format, one: Labelled) -> str:
    """Green on a terminal, and otherwise in brackets."""
    marked = "\x1b[1;32m{}\x1b[0m" if sys.stdout.isatty() and sys.stderr.isatty() else "⟦{}⟧"
    runs = groupby(zip(one.trained, one.ids.tolist(), strict=True), lambda pair: pair[0])
    texts = ((trained, form.decode([token for _, token in run])) for trained, run in runs)
    return "".join((marked if on else "{}").format(text.replace("\x1b", "␛")) for on, text in texts)
