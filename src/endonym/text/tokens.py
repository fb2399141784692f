"""Convert texts to token ids in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from tokenizers import Tokenizer

from endonym.text.batching import batch_by_size
from endonym.text.passages import split_passages
from endonym.text.ragged import Ragged, offsets_of

# This is llama.cpp's `qwen35` pre-tokenizer. If it is changed, or a normaliser is added, llama.cpp
# will produce different token ids from ours.
PRETOKENIZER_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BATCH_CHARS = 2**18  # `tokenizers` needs a few hundred bytes of memory per character


def plain_text_tokenizer(tokenizer_json: str) -> Tokenizer:
    """Load a tokenizer that never truncates or pads, and treats special tokens as ordinary text.

    For example, `<|endoftext|>` inside a document does not become the end-of-text token.
    """
    tokenizer = Tokenizer.from_str(tokenizer_json)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return tokenizer


def text_batches(texts: Iterable[str]) -> Iterator[list[tuple[int, str]]]:
    """Yield small batches of `(text index, text)`. A very long text is yielded in several parts."""
    parts = (
        (n, part) for n, text in enumerate(texts) for part in split_passages(text, _BATCH_CHARS)
    )
    return batch_by_size(parts, lambda part: len(part[1]), _BATCH_CHARS)


def encode_texts(tokenizer: Tokenizer, texts: list[str]) -> Ragged:
    """Return one row of uint32 token ids per text, without special tokens."""
    parts, sizes = [np.empty(0, np.uint32)], np.zeros(len(texts), np.int64)
    for batch in text_batches(texts):
        text_indices, batch_texts = zip(*batch, strict=True)
        ids = [
            encoding.ids
            for encoding in tokenizer.encode_batch_fast(batch_texts, add_special_tokens=False)
        ]
        parts.append(np.fromiter(chain.from_iterable(ids), np.uint32))
        np.add.at(sizes, list(text_indices), [len(part_ids) for part_ids in ids])
    return Ragged(np.concatenate(parts), offsets_of(sizes))
