"""Tokenise a whole corpus quickly with gigatoken, whenever it agrees with `tokenizers`."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from endonym.text.ragged import Ragged
from endonym.text.tokens import encode_texts

_CHECKED_TEXTS, _CHECKED_CHARACTERS = 16, 1000  # the size of the check on each call
_EDGE_CASES = (
    "  I'LL  don’t\r\n\n\t1234567 ३४५ e\u0301 և ﬁ क्\u200dष ไทย 漢字 👩\u200d💻 \x04\u00a0 "
)


class BulkEncoder:
    """An encoder that uses gigatoken, and falls back to the `tokenizers` library.

    gigatoken refuses some tokenizers. Even if it accepts one, each call first compares both
    libraries on a sample of the texts and on edge cases, and falls back if any id differs.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        import gigatoken

        self._reference = tokenizer
        self._fast: Any = None
        settings = json.loads(tokenizer.to_str())
        specials = [token["content"] for token in settings["added_tokens"] if token["special"]]
        settings["added_tokens"] = [t for t in settings["added_tokens"] if not t["special"]]
        self._edge_cases = [_EDGE_CASES, " ".join(specials[:50])]
        with suppress(RuntimeError, ValueError):
            self._fast = gigatoken.Tokenizer.from_json(json.dumps(settings))

    def encode(self, texts: list[str]) -> Ragged:
        """Return one row of token ids per text, without special tokens."""
        sample = [text[:_CHECKED_CHARACTERS] for text in texts[:: 1 + len(texts) // _CHECKED_TEXTS]]
        sample += self._edge_cases
        if self._fast and all(
            map(np.array_equal, self._encode_fast(sample), encode_texts(self._reference, sample))
        ):
            return self._encode_fast(texts)
        return encode_texts(self._reference, texts)

    def _encode_fast(self, texts: list[str]) -> Ragged:
        rows = self._fast.encode_batch(texts).layout
        return Ragged(np.asarray(rows.content.data), np.asarray(rows.offsets.data))
