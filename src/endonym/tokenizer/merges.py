"""Continued BPE (arXiv:2512.03989): learn more merges on a tokenizer's own output.

The new merges have a lower priority than all the old ones, so BPE always reaches a new token from
the old tokens that it replaces.

The `tokenizers` library can only learn merges of characters. So each old token is written as one
character, a "symbol", and spaces are put wherever no merge is allowed.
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
from endonym.text.tokens import text_batches

_FIRST_SYMBOL = 0x10000  # the code point of the symbol for token id 0
_WORD_PIECE = regex.compile(r" ?[\p{L}\p{M}\u200c\u200d\ufffd]*")
_BYTE_FALLBACK = re.compile("<0x..>")  # such tokens cannot be merged
_WORD = re.compile(r" ?\S{1,10000}")
_COPIES_PER_LINE = 10_000
_OVERSAMPLING = 1.2  # learn extra merges, because some spell a token that already exists


class ExtendedTokenizer(NamedTuple):
    """A tokenizer with new merges."""

    serialised: str
    """The contents of its tokenizer.json."""
    pieces: dict[int, list[int]]
    """For each new token id, the ids of the old tokens that it replaces."""


class _SymbolEncoder:
    """Rewrites text as symbols for the BPE trainer, with a space wherever no merge is allowed.

    A merge must stay inside a word, and must not join a pair of tokens that English uses.
    """

    def __init__(self, base: Tokenizer, english: list[str]) -> None:
        self._base = base
        all_ids = range(max(base.get_vocab().values()) + 1)
        names = [base.id_to_token(token) or "" for token in all_ids]
        texts = base.decode_batch([[token] for token in all_ids])
        # These three arrays are indexed by token id.
        self._is_mergeable = np.array([bool(_WORD_PIECE.fullmatch(text)) for text in texts])
        self._starts_word = np.array([name.startswith("▁") for name in names])
        self._is_ascii = np.array([text.isascii() for text in texts])
        byte_ids = [token for token in all_ids if _BYTE_FALLBACK.fullmatch(names[token])]
        self._is_mergeable[byte_ids] = False
        self._is_mergeable[list(base.get_added_tokens_decoder())] = False
        pairs = [self._pair_codes(ids)[can_merge] for ids, can_merge in self._tokenize(english)]
        self._english_pairs = np.unique(np.concatenate(pairs)) if pairs else None

    def lines(self, texts: list[str]) -> Iterator[str]:
        """Yield lines of symbols, in which each word occurs as often as it does in `texts`.

        No merge crosses a space, so each distinct word is tokenised only once.
        """
        counts = Counter(word for text in texts for word in _WORD.findall(text))
        for (ids, can_merge), count in zip(self._tokenize(counts), counts.values(), strict=True):
            can_merge &= ~self._is_english_pair(ids)
            code_points = np.insert(ids + _FIRST_SYMBOL, np.flatnonzero(~can_merge) + 1, ord(" "))
            word = code_points.astype("<u4").tobytes().decode("utf-32-le") + " "
            for done in range(0, count, _COPIES_PER_LINE):
                yield word * min(count - done, _COPIES_PER_LINE)

    def _tokenize(self, texts: Iterable[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each text's ids `(T,)`, and whether each may merge with the next, `(T - 1,)`."""
        for batch in text_batches(texts):
            batch_texts = [text for _, text in batch]
            for encoding in self._base.encode_batch(batch_texts, add_special_tokens=False):
                ids, word_ids = np.array(encoding.ids, int), np.array(encoding.word_ids)
                left, right = ids[:-1], ids[1:]
                same_word = ~self._starts_word[right] & (word_ids[:-1] == word_ids[1:])
                yield ids, self._is_mergeable[left] & self._is_mergeable[right] & same_word

    def _is_english_pair(self, ids: np.ndarray) -> np.ndarray:
        """Flag the adjacent pairs that the English sample has, or all ASCII pairs without one."""
        if self._english_pairs is None:
            return self._is_ascii[ids[:-1]] & self._is_ascii[ids[1:]]
        pairs = self._pair_codes(ids)
        nearest = np.searchsorted(self._english_pairs, pairs)
        return self._english_pairs[np.minimum(nearest, len(self._english_pairs) - 1)] == pairs

    def _pair_codes(self, ids: np.ndarray) -> np.ndarray:
        """Encode each pair of adjacent ids as one integer."""
        return ids[:-1] * len(self._is_mergeable) + ids[1:]


def continue_bpe(
    base: Tokenizer, texts: list[str], english: list[str], count: int
) -> ExtendedTokenizer:
    """Add `count` tokens to a BPE tokenizer, learned from `texts`.

    English must keep its token ids. So no merge joins a pair of tokens that occurs in `english`,
    and if that is empty, no merge joins two ASCII tokens.
    """
    tokenizer_json = json.loads(base.to_str())
    model = tokenizer_json["model"]
    has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if model["type"] != "BPE" or has_affixes:
        raise UserError(
            "The base model's tokenizer is not plain BPE, the only kind that can be extended. "
            "Train the model with its original tokenizer, or choose another base."
        )
    # Put the added tokens in the vocabulary, or they would be renumbered to follow the new ones.
    vocab = model["vocab"]
    vocab |= {token["content"]: token["id"] for token in tokenizer_json["added_tokens"]}
    first_new_id = max(vocab.values()) + 1
    pieces: dict[int, list[int]] = {}
    accepted: set[str] = set()  # the new tokens, as strings of symbols

    def to_ids(symbols: str) -> list[int]:
        return [ord(symbol) - _FIRST_SYMBOL for symbol in symbols]

    def spell(symbols: str) -> str:
        return "".join(str(base.id_to_token(token)) for token in to_ids(symbols))

    lines = _SymbolEncoder(base, english).lines(texts)
    for left, right in _learn_merges(lines, int(count * _OVERSAMPLING) + 50, first_new_id):
        token = spell(left + right)
        both_exist = all(len(side) == 1 or side in accepted for side in (left, right))
        if both_exist and token not in vocab and len(pieces) < count:
            vocab[token] = first_new_id + len(pieces)
            pieces[vocab[token]] = to_ids(left + right)
            model["merges"].append([spell(left), spell(right)])
            accepted.add(left + right)
    if len(pieces) < count:
        hint = (
            "" if english else " For a language in Latin letters, give English text as --english."
        )
        raise UserError(
            f"This text gives only {len(pieces):,} of {count:,} new tokens. "
            f"Give more text, or a smaller --add.{hint}"
        )
    return ExtendedTokenizer(json.dumps(tokenizer_json, ensure_ascii=False), pieces)


def _learn_merges(lines: Iterator[str], count: int, num_symbols: int) -> list[list[str]]:
    """Train BPE on lines of symbols, and return up to `count` merges as `[left, right]`."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    trainer = trainers.BpeTrainer(
        vocab_size=num_symbols + count,
        min_frequency=2,
        initial_alphabet=[chr(_FIRST_SYMBOL + token) for token in range(num_symbols)],
        show_progress=False,
    )
    learner.train_from_iterator(lines, trainer)
    return list(json.loads(learner.to_str())["model"]["merges"])
