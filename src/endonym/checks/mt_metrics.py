"""chrF and BLEU by sacrebleu, as counts for each segment, so that intervals can be drawn."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

from endonym.text.char_folding import is_unspaced
from endonym.text.scripts import commonest_script


def bleu_tokenizer(references: Sequence[str]) -> str:
    """The usual `13a` knows only ASCII's punctuation, and would take a Thai sentence for a word."""
    sample = " ".join(text[:200] for text in references[:200])
    script = commonest_script(sample) or "Latn"
    if script == "Hani":
        return "zh"
    return (
        "char" if is_unspaced(sample) or script == "Tibt" else "13a" if script == "Latn" else "intl"
    )


@cache
def _metric(name: str, tokenizer: str = "none") -> Any:
    from sacrebleu import BLEU, CHRF

    # Without the effective order, a text of three words scores 0 against itself.
    return CHRF() if name == "chrf" else BLEU(tokenize=tokenizer, effective_order=True, force=True)


def counts(name: str, reply: str, references: Sequence[str], tokenizer: str) -> list[int]:
    """One segment's matches and totals. Those of a corpus are their sums."""
    reply, *texts = (unicodedata.normalize("NFC", text) for text in (reply, *references))
    return _metric(name, tokenizer)._extract_corpus_statistics([reply], [[t] for t in texts])[0]


def failed_counts(name: str, references: Sequence[str], tokenizer: str) -> list[int]:
    """The counts of a reply that is as long as its reference and matches nothing.

    An empty reply would cost recall only, so silence could beat a poor translation.
    """
    found = counts(name, references[0], references, tokenizer)
    # chrF has (reply, reference, matches) for each order. BLEU has two lengths, matches and totals.
    matches = range(2, len(found), 3) if name == "chrf" else range(2, 1 + len(found) // 2)
    return [0 if at in matches else count for at, count in enumerate(found)]


def from_counts(name: str, totals: Sequence[float]) -> float:
    """The score, out of 100."""
    return min(100.0, float(_metric(name)._compute_score_from_stats(list(totals)).score))


def signature(name: str, tokenizer: str) -> str:
    """sacrebleu's record of the settings."""
    counts(name, "", [""], tokenizer)  # it must have seen references
    return str(_metric(name, tokenizer).get_signature()).partition("|")[2]
