"""Token ids for a whole corpus: by gigatoken, wherever it gives those of `tokenizers`."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from endonym.text.ragged import Ragged
from endonym.text.tokens import encode

_CHECKED, _CHECKED_CHARACTERS = 16, 1000  # texts of each call, and how much of each
_AWKWARD = "  I'LL  don’t\r\n\n\t1234567 ३४५ e\u0301 և ﬁ क्\u200dष ไทย 漢字 👩\u200d💻 \x04\u00a0 "


class BulkEncoder:
    """gigatoken refuses some tokenizers. A sample of each call's texts is checked all the same."""

    def __init__(self, plain: Tokenizer) -> None:
        import gigatoken

        self._plain = plain
        self._quick: Any = None
        settings = json.loads(plain.to_str())
        specials = [token["content"] for token in settings["added_tokens"] if token["special"]]
        settings["added_tokens"] = [t for t in settings["added_tokens"] if not t["special"]]
        self._awkward = [_AWKWARD, " ".join(specials[:50])]
        with suppress(RuntimeError, ValueError):
            self._quick = gigatoken.Tokenizer.from_json(json.dumps(settings))

    def encode(self, texts: list[str]) -> Ragged:
        """Each text's ids, with no special tokens."""
        sample = [text[:_CHECKED_CHARACTERS] for text in texts[:: 1 + len(texts) // _CHECKED]]
        sample += self._awkward
        if self._quick and all(
            map(np.array_equal, self._quickly(sample), encode(self._plain, sample))
        ):
            return self._quickly(texts)
        return encode(self._plain, texts)

    def _quickly(self, texts: list[str]) -> Ragged:
        rows = self._quick.encode_batch(texts).layout
        return Ragged(np.asarray(rows.content.data), np.asarray(rows.offsets.data))
