"""Score an adapted chat model against its base. docs/benchmarks.md defines the measures."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from adaptation_data import Sets
from sacrebleu import corpus_chrf

from endonym.checks.langid import load_identifier
from endonym.data.conversations import Prompt, Reply, Sampling
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.device import pick_device
from endonym.model.inference.generate import TextGenerator
from endonym.model.inference.session import InferenceSession, open_session
from endonym.model.load import load_model
from endonym.pipeline.progress import no_progress
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import Role
from endonym.pipeline.workers import usable_cores
from endonym.text.languages import is_same_language, language_code
from endonym.text.translation_prompt import translation_request
from endonym.train.data.replay_prompts import UserTurnRenderer

FIRST_SEED = 7 * 10**12  # `rehearse` never uses these seeds, so the conversations are new.
TARGETS = {
    "chrF, in domain, into the language": {"least": 60},
    "chrF, in domain, into English": {"least": 62},
    "chrF, out of domain, into the language": {"least": 32},
    "bits per byte, out of domain": {"most": 1.78},
    "English against the base, %": {"most": 2},
    "chat KL": {"most": 0.06},
    "usable replies, %": {"least": 85},
}
"""The measures, with their targets for Irish on a GPU."""


@contextmanager
def loaded(model: Source) -> Iterator[InferenceSession]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_session(model, usable_cores(), Path(scratch)) as session,
    ):
        yield session


def ask(generator: TextGenerator, requests: list[str], **settings: Any) -> list[Reply]:
    prompts = [
        Prompt([{"role": "user", "content": request}], seed=FIRST_SEED + number, **settings)
        for number, request in enumerate(requests)
    ]
    return generator.generate_replies(prompts, no_progress)


def bits_per_byte(session: InferenceSession, texts: list[str]) -> float:
    return session.scorer.score_texts(texts, no_progress).bits_per_byte()


def is_usable(question: str, reply: Reply, language: str) -> bool:
    """Return whether a reply is in the language, ends, is no echo, and does not loop."""
    words = reply.text.split()
    ngrams = [tuple(words[start : start + 4]) for start in range(len(words) - 3)]
    found = load_identifier(None).identify(reply.text, "en")
    return (
        bool(found and is_same_language(language_code(found), language))
        and not reply.cut_off
        and question not in reply.text
        and len(set(ngrams)) >= 0.75 * len(ngrams)
    )


class Yardstick:
    """Scores models against one base, on the first `items` of each set."""

    def __init__(self, base: str, sets: Sets, items: int = 200) -> None:
        self.base, self.sets, self.items = find_source(base, Role.MODEL), sets.limited(items), items
        self.samples: dict[str, list[tuple[str, str]]] = {}
        with loaded(self.base) as session:
            self.base_english = bits_per_byte(session, self.sets.english_texts)
            self.conversations = self._write_conversations(session)

    def _write_conversations(self, session: InferenceSession) -> list[tuple[list[int], list[int]]]:
        """Have the base talk to itself, and return each prompt's and reply's token ids."""
        renderer: ChatRenderer = session.generator.renderer
        user = UserTurnRenderer(session.tokenizer, list(renderer.stop_ids))
        generator = session.generator._replace(renderer=user)
        written = ask(generator, [""] * 2 * self.items, max_tokens=64, sampling=Sampling(1.0))
        requests = [reply.text for reply in written if reply.text and not reply.cut_off]
        prompts = [
            Prompt([{"role": "user", "content": request}], sampling=Sampling(0.8), seed=FIRST_SEED)
            for request in requests[: self.items]
        ]
        replies = session.generator.generate_tokens(prompts, no_progress)
        return list(zip((ids.tolist() for ids in renderer.encode(prompts)), replies, strict=True))

    def score(self, model: str) -> dict[str, float]:
        """Return the figures that `TARGETS` names."""
        source = find_source(model, Role.MODEL)
        language, near, far, texts, english_texts, questions = self.sets
        directions = [(near, "eng", language), (near, language, "eng"), (far, "eng", language)]
        requests = [translation_request(p[a], b) for pairs, a, b in directions for p in pairs]
        with loaded(source) as session:
            replies = iter(ask(session.generator, [*requests, *questions], max_tokens=256))
            bits, english = bits_per_byte(session, texts), bits_per_byte(session, english_texts)
        figures = []
        for name, (pairs, given, wanted) in zip(TARGETS, directions, strict=False):
            self.samples[name] = [(pair[given], next(replies).text) for pair in pairs]
            outputs = [output for _, output in self.samples[name]]
            figures.append(corpus_chrf(outputs, [[pair[wanted] for pair in pairs]]).score)
        answered = list(zip(questions, replies, strict=True))
        self.samples["replies"] = [(question, reply.text) for question, reply in answered]
        usable = sum(is_usable(*exchange, language) for exchange in answered) / len(answered)
        figures += [
            bits,
            100 * (english / self.base_english - 1),
            self._chat_kl(source),
            100 * usable,
        ]
        return dict(zip(TARGETS, figures, strict=True))

    def print_samples(self, count: int) -> None:
        """Print this many of each kind of output of the model that was scored last."""
        for name, samples in self.samples.items():
            print(f"\n{name}")
            for request, reply in samples[:: max(1, len(samples) // count)]:
                print(f"  {request}\n    -> {reply[:300]}")

    @torch.no_grad()
    def _chat_kl(self, source: Source) -> float:
        """Return KL(base, model) on the base's replies, from transformers' own full logits."""
        device = pick_device(usable_cores())
        models = [load_model(each, torch.float32).to(device) for each in (self.base, source)]
        total, tokens = 0.0, 0
        for start in range(0, len(self.conversations), 20):
            batch = self.conversations[start : start + 20]
            rows = [torch.tensor(prompt + reply) for prompt, reply in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
            ours, theirs = (model(input_ids=ids).logits.log_softmax(-1) for model in models)
            kl = (ours.exp() * (ours - theirs[..., : ours.shape[-1]])).sum(-1)
            for row, (prompt, reply) in zip(kl, batch, strict=True):
                total += float(row[len(prompt) - 1 : len(prompt) + len(reply)].sum())
                tokens += len(reply) + 1
        return total / tokens
