"""Generate many replies at once, with continuous batching.

Each sequence occupies one slot of the KV cache. Its prompt is prefilled, and then all sequences
decode together, one token per step. When a sequence finishes, the next prompt takes its slot.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from endonym.data.conversations import Prompt, Reply
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.inference.kv_cache import KVCache, max_batch_size
from endonym.model.inference.sampling import SequenceState, sample_next_token
from endonym.model.inference.wrapper import InferenceModel
from endonym.pipeline.cache import Cache
from endonym.pipeline.progress import ProgressCallback

FALLBACK_BATCH_SIZE = 16


class TextGenerator(NamedTuple):
    """Generates replies to prompts with a local model."""

    model: InferenceModel
    renderer: ChatRenderer
    context: int
    """The most tokens in a prompt and its reply together."""
    cache: Cache
    """Finished replies on disk, so that a resumed run does not generate them again."""
    stop_on_loop: bool = False
    """Whether to end a reply as soon as a repetition loop is found in it."""

    def generate_replies(
        self,
        prompts: Sequence[Prompt],
        advance: ProgressCallback,
        on_reply: Callable[[Reply], object] | None = None,
    ) -> list[Reply]:
        """Return a reply to each prompt, in order. `advance` is called as prompts finish.

        `on_reply` is called with each reply that was not cached, while a GPU decodes the others.
        """
        return [Reply(**record["reply"]) for record in self._generate(prompts, advance, on_reply)]

    def generate_tokens(
        self, prompts: Sequence[Prompt], advance: ProgressCallback
    ) -> list[list[int]]:
        """Return the generated token ids for each prompt, in order, without the stop token."""
        return [record["tokens"] for record in self._generate(prompts, advance, None)]

    def _generate(
        self,
        prompts: Sequence[Prompt],
        advance: ProgressCallback,
        on_reply: Callable[[Reply], object] | None,
    ) -> list[dict[str, Any]]:
        """Generate the replies that are not cached yet, and return every prompt's cached record."""
        keys = [prompt.key() for prompt in prompts]
        distinct = dict(zip(keys, prompts, strict=True))
        records = {key: self.cache.get(f"reply {key}") for key in distinct}
        pending = [prompt for key, prompt in distinct.items() if records[key] is None]
        advance(len(prompts) - len(pending))
        sequences = [
            SequenceState(prompt, ids, self.renderer, self.context, self.stop_on_loop)
            for prompt, ids in zip(pending, self.renderer.encode(pending), strict=True)
        ]
        generate = _generate_with_kv_cache if self.model.kv_specs else _generate_with_transformers
        with torch.inference_mode():
            for group in _group_sequences(sequences):
                for sequence in generate(self.model, group):
                    reply, key = sequence.reply(), sequence.key
                    records[key] = {"reply": reply._asdict(), "tokens": sequence.generated_ids}
                    self.cache.put(f"reply {key}", records[key])
                    if on_reply:
                        on_reply(reply)
                    advance()
        return [records[key] for key in keys]


def _group_sequences(sequences: list[SequenceState]) -> Iterator[list[SequenceState]]:
    """Group sequences that have the same sampling settings and similar lengths, longest first.

    All slots of a KV cache have one size, and a few very long prompts must not make them all that
    large. So a group takes only sequences that are at least a third as long as its longest.
    """
    sequences.sort(key=lambda sequence: (sequence.prompt.sampling, -sequence.max_length))
    for _, same_sampling in groupby(sequences, lambda sequence: sequence.prompt.sampling):
        remaining = list(same_sampling)
        while remaining:
            longest = remaining[0].max_length
            count = sum(3 * sequence.max_length >= longest for sequence in remaining)
            yield remaining[:count]
            del remaining[:count]


def _generate_with_kv_cache(
    model: InferenceModel, sequences: list[SequenceState]
) -> Iterator[SequenceState]:
    """Run the continuous batching loop, and yield each sequence as it finishes."""
    max_length = sequences[0].max_length
    num_slots = min(len(sequences), max_batch_size(model, max_length))
    kv_cache = KVCache(model, num_slots, max_length)
    waiting = deque(sequences)
    running: list[SequenceState] = []  # running[i] occupies slot i
    finished: deque[SequenceState] = deque()  # and not yet yielded
    num_done = 0  # of those in `running`
    while True:
        # A prefill stalls the other sequences, so refill only once a quarter of them are done.
        if 4 * num_done >= len(running):
            running, num_done = evict_finished(running, kv_cache), 0
            batch = [waiting.popleft() for _ in range(min(num_slots - len(running), len(waiting)))]
            if not batch and not running:
                yield from finished
                return
            if not batch:
                continue
            hidden = kv_cache.prefill([sequence.prompt_ids for sequence in batch], len(running))
            running += batch
        else:
            # Finished sequences stay in the batch until they are evicted. Their output is ignored.
            batch = running
            hidden = decode_step(kv_cache, batch)
        logits = model.logits(hidden)  # (B, C) -> (B, V)
        # A GPU is busy with this step now, so the caller's work overlaps it. Sequences that reach
        # the length limit together are handed over in several steps, or the GPU would wait.
        for _ in range(min(len(finished), 1 + max(num_slots // 128, len(finished) // 32))):
            yield finished.popleft()
        for sequence, token in zip(batch, sample_next_token(logits, batch), strict=True):
            if not sequence.done:
                sequence.append(token)
                if sequence.done:
                    finished.append(sequence)
                    num_done += 1


def decode_step(kv_cache: KVCache, running: Sequence[SequenceState]) -> torch.Tensor:
    """Run each sequence's last token in its slot, and return the hidden states `(B, C)`."""
    tokens = [sequence.generated_ids[-1] if sequence.generated_ids else 0 for sequence in running]
    return kv_cache.decode(tokens, [sequence.length - 1 for sequence in running])


def evict_finished(running: list[SequenceState], kv_cache: KVCache) -> list[SequenceState]:
    """Drop the finished sequences, and move the last unfinished ones into the freed slots."""
    num_unfinished = sum(not sequence.done for sequence in running)
    targets = [slot for slot in range(num_unfinished) if running[slot].done]
    sources = [slot for slot in range(num_unfinished, len(running)) if not running[slot].done]
    if sources:
        kv_cache.move(sources, targets, max(running[slot].length for slot in sources))
    for target, source in zip(targets, sources, strict=True):
        running[target] = running[source]
    return running[:num_unfinished]


def _generate_with_transformers(
    model: InferenceModel, sequences: list[SequenceState]
) -> Iterator[SequenceState]:
    """Generate in fixed batches, for a model that does not support attention backends."""
    for start in range(0, len(sequences), FALLBACK_BATCH_SIZE):
        batch = sequences[start : start + FALLBACK_BATCH_SIZE]
        generate_fixed_batch(model, batch)
        yield from batch


def generate_fixed_batch(model: InferenceModel, batch: list[SequenceState]) -> None:
    """Finish a batch with transformers' `generate` and its KV cache, but our own sampling."""
    length = max(len(sequence.prompt_ids) for sequence in batch)
    left_padded = [
        np.pad(sequence.prompt_ids, (length - len(sequence.prompt_ids), 0), constant_values=-1)
        for sequence in batch
    ]
    ids = model.int_tensor(np.array(left_padded))  # (B, T)

    def force_sampled_tokens(_: Any, logits: torch.Tensor) -> torch.Tensor:
        """Return one-hot scores, so that transformers' greedy search picks the sampled tokens."""
        tokens = sample_next_token(logits, batch)
        for sequence, token in zip(batch, tokens, strict=True):
            sequence.append(token)
        return torch.zeros_like(logits).scatter_(1, model.int_tensor(tokens)[:, None], 1)

    def is_done(*_: Any) -> torch.Tensor:
        return model.int_tensor([sequence.done for sequence in batch]).bool()

    model.hf_model.generate(
        input_ids=ids.clamp(min=0),
        attention_mask=(ids >= 0).long(),
        max_new_tokens=max(sequence.max_new_tokens for sequence in batch),
        logits_processor=[force_sampled_tokens],
        stopping_criteria=[is_done],
        pad_token_id=0,
    )
