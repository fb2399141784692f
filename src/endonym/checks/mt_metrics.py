"""The machine translation metrics chrF and BLEU, computed by sacrebleu.

Each segment gives sufficient statistics, which add up to those of the corpus. Keeping them for
each segment makes it possible to compute a confidence interval for the corpus score.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

from endonym.text.char_folding import is_unspaced
from endonym.text.scripts import commonest_script


def bleu_tokenizer(references: Sequence[str]) -> str:
    """Choose the sacrebleu tokenizer that suits the script of the references.

    The default, `13a`, only knows ASCII punctuation, and would treat a Thai sentence as one word.
    """
    sample = " ".join(text[:200] for text in references[:200])
    script = commonest_script(sample) or "Latn"
    if script == "Hani":
        return "zh"
    if is_unspaced(sample) or script == "Tibt":
        return "char"
    return "13a" if script == "Latn" else "intl"


@cache
def _load_metric(name: str, tokenizer: str = "none") -> Any:
    from sacrebleu import BLEU, CHRF

    # Without `effective_order`, a text of three words has a BLEU of 0 against itself.
    return CHRF() if name == "chrf" else BLEU(tokenize=tokenizer, effective_order=True, force=True)


def segment_statistics(
    name: str, reply: str, references: Sequence[str], tokenizer: str
) -> list[int]:
    """Return one segment's n-gram matches and totals for the metric `name`: `chrf` or `bleu`."""
    reply, *texts = (unicodedata.normalize("NFC", text) for text in (reply, *references))
    metric = _load_metric(name, tokenizer)
    return metric._extract_corpus_statistics([reply], [[text] for text in texts])[0]


def failed_segment_statistics(name: str, references: Sequence[str], tokenizer: str) -> list[int]:
    """Return the statistics of a reply that is as long as its reference but matches nothing.

    A failed reply is not scored as an empty one. That would only lower recall, so saying nothing
    could score better than a poor translation.
    """
    perfect = segment_statistics(name, references[0], references, tokenizer)
    # chrF has (reply, reference, matches) for each n-gram order.
    # BLEU has the two lengths, then the matches of each order, then the totals of each order.
    matches = range(2, len(perfect), 3) if name == "chrf" else range(2, 1 + len(perfect) // 2)
    return [0 if i in matches else count for i, count in enumerate(perfect)]


def corpus_score(name: str, totals: Sequence[float]) -> float:
    """Compute the score, from 0 to 100, from the sum of the segments' statistics."""
    return min(100.0, float(_load_metric(name)._compute_score_from_stats(list(totals)).score))


def sacrebleu_signature(name: str, tokenizer: str) -> str:
    """Return sacrebleu's signature, the string that records a metric's settings."""
    segment_statistics(name, "", [""], tokenizer)  # It has no signature until it sees references.
    return str(_load_metric(name, tokenizer).get_signature()).partition("|")[2]
