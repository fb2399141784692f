"""Text to token ids, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from endonym.text.batching import by_size
from endonym.text.passages import passages
from endonym.text.ragged import Ragged, offsets_of

# This is llama.cpp's `qwen35` split. Any change to it, or a normaliser, gives other ids there.
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BATCH = 2**18  # characters; `tokenizers` takes some hundred bytes of memory for each


def for_plain_text(serialised: str) -> Tokenizer:
    """A tokenizer that never cuts or pads, and to which `<|endoftext|>` in a text is just text."""
    tokenizer = Tokenizer.from_str(serialised)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def batches(texts: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    """Small batches of texts, each after its number. A very long text comes in several parts."""
    parts = ((n, part) for n, text in enumerate(texts) for part in passages(text, _BATCH))
    return by_size(parts, lambda part: len(part[1]), _BATCH)


def encode(tokenizer: Tokenizer, texts: list[str]) -> Ragged:
    """Each text's ids, with no special tokens."""
    parts, sizes = [np.empty(0, np.uint32)], np.zeros(len(texts), np.int64)
    for batch in batches(texts):
        numbers, pieces = zip(*batch, strict=True)
        ids = [e.ids for e in tokenizer.encode_batch_fast(pieces, add_special_tokens=False)]
        parts.append(np.fromiter(chain.from_iterable(ids), np.uint32))
        np.add.at(sizes, list(numbers), [len(piece) for piece in ids])
    return Ragged(np.concatenate(parts), offsets_of(sizes))
