"""Continued BPE (arXiv:2512.03989): further merges, learned on a tokenizer's own output.

They rank below all the old ones, so each new token is reached from the pieces that it replaces.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import regex
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from endonym.pipeline.errors import UserError
from endonym.text.tokens import batches

_FIRST = 0x10000  # each old token is one character to the trainer, from here on
_OF_A_WORD = regex.compile(r" ?[\p{L}\p{M}\u200c\u200d\ufffd]*")
_BYTE = re.compile("<0x..>")  # a fallback, which cannot be joined
_SPACED = re.compile(r" ?\S{1,10000}")
_AT_ONCE = 10_000  # copies of a word
_SPARE = 1.2  # some merges spell a token that is there already


class Extended(NamedTuple):
    serialised: str
    pieces: dict[int, list[int]]
    """For each new id, the old tokens that it stands for."""


class _Words:
    """Cuts a tokenizer's output wherever no merge may be learned."""

    def __init__(self, base: Tokenizer, english: list[str]) -> None:
        self._base, ids = base, range(max(base.get_vocab().values()) + 1)
        names = [base.id_to_token(n) or "" for n in ids]
        texts = base.decode_batch([[n] for n in ids])
        self._joins = np.array([bool(_OF_A_WORD.fullmatch(text)) for text in texts])
        self._joins[[n for n in ids if _BYTE.fullmatch(names[n])]] = False
        self._joins[list(base.get_added_tokens_decoder())] = False
        self._opens = np.array([name.startswith("▁") for name in names])
        self._ascii = np.array([text.isascii() for text in texts])
        pairs = [self._pairs(ids)[joins] for ids, joins in self._read(english)]
        self._english = np.unique(np.concatenate(pairs)) if pairs else None

    def lines(self, texts: list[str]) -> Iterator[str]:
        """No merge crosses a space, so each distinct word is encoded only once."""
        counts = Counter(word for text in texts for word in _SPACED.findall(text))
        for (ids, joins), count in zip(self._read(counts), counts.values(), strict=True):
            if self._english is None:
                joins &= ~(self._ascii[ids[:-1]] & self._ascii[ids[1:]])
            else:
                at = np.searchsorted(self._english, pairs := self._pairs(ids))
                joins &= self._english[np.minimum(at, len(self._english) - 1)] != pairs
            points = np.insert(ids + _FIRST, np.flatnonzero(~joins) + 1, ord(" "))
            line = points.astype("<u4").tobytes().decode("utf-32-le") + " "
            yield from (line * min(count - done, _AT_ONCE) for done in range(0, count, _AT_ONCE))

    def _read(self, texts: Iterable[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ids, and whether each could be joined to the next."""
        for batch in batches(texts):
            for found in self._base.encode_batch([t for _, t in batch], add_special_tokens=False):
                ids, words = np.array(found.ids, int), np.array(found.word_ids)
                joins = self._joins[ids[:-1]] & self._joins[ids[1:]] & ~self._opens[ids[1:]]
                yield ids, joins & (words[:-1] == words[1:])

    def _pairs(self, ids: np.ndarray) -> np.ndarray:
        return ids[:-1] * len(self._joins) + ids[1:]


def extend(base: Tokenizer, texts: list[str], english: list[str], count: int) -> Extended:
    """No merge joins a pair that `english` holds; without any, no two ASCII tokens are joined."""
    stored = json.loads(base.to_str())
    model = stored["model"]
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model["type"] != "BPE" or has_affixes:
        raise UserError("Only a plain BPE tokenizer can be extended.")
    # Added tokens would otherwise be given the ids after the new ones.
    vocab = model["vocab"]
    vocab |= {token["content"]: token["id"] for token in stored["added_tokens"]}
    first, pieces = max(vocab.values()) + 1, dict[int, list[int]]()
    reached: set[str] = set()

    def spelled(symbols: str) -> str:
        return "".join(str(base.id_to_token(ord(symbol) - _FIRST)) for symbol in symbols)

    for left, right in _learn(_Words(base, english).lines(texts), int(count * _SPARE) + 50, first):
        token = spelled(left + right)
        known = all(len(side) == 1 or side in reached for side in (left, right))
        if known and token not in vocab and len(pieces) < count:
            vocab[token] = first + len(pieces)
            pieces[vocab[token]] = [ord(symbol) - _FIRST for symbol in left + right]
            model["merges"].append([spelled(left), spelled(right)])
            reached.add(left + right)
    if len(pieces) < count:
        remedy = (
            "" if english else " For a language in Latin letters, give some English as --english."
        )
        raise UserError(f"This text gives only {len(pieces):,} of {count:,} new tokens.{remedy}")
    return Extended(json.dumps(stored, ensure_ascii=False), pieces)


def _learn(lines: Iterator[str], count: int, old: int) -> list[list[str]]:
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    alphabet = [chr(_FIRST + n) for n in range(old)]
    trainer = trainers.BpeTrainer(
        vocab_size=old + count, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    learner.train_from_iterator(lines, trainer)
    return list(json.loads(learner.to_str())["model"]["merges"])
