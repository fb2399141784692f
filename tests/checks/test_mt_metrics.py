"""chrF and BLEU agree with sacrebleu, and work in any script."""

import pytest
import sacrebleu
from kit import sentences

from endonym.checks import mt_metrics


@pytest.mark.parametrize(
    "text",
    [
        "Bore da",
        "Բարև, աշխա՛րհ։",
        "नेपाल सुन्दर छ।",
        "ภาษาไทยไม่เว้นวรรค",
        "我们是学生。",
        "مرحبا، يا عالم",
    ],
)
def test_a_text_scores_100_against_itself(text):
    tokenizer = mt_metrics.bleu_tokenizer([text])
    for name in ("chrf", "bleu"):
        assert (
            mt_metrics.corpus_score(
                name, mt_metrics.segment_statistics(name, text, [text], tokenizer)
            )
            == 100
        )
    assert f"tok:{tokenizer}" in mt_metrics.sacrebleu_signature("bleu", tokenizer)


def test_the_bleu_tokenizer_suits_the_script():
    texts = ["Bore da", "नेपाल सुन्दर छ।", "ภาษาไทย", "我们是学生"]
    assert [mt_metrics.bleu_tokenizer([text]) for text in texts] == ["13a", "intl", "char", "zh"]


def test_summed_statistics_give_the_corpus_scores_of_sacrebleu():
    replies = [sentences(n, 1) + " " + sentences(n + 50) for n in range(20)]
    references = [sentences(n) for n in range(20)]
    for name, sacrebleu_metric in (
        ("chrf", sacrebleu.corpus_chrf),
        ("bleu", sacrebleu.corpus_bleu),
    ):
        counts = [
            mt_metrics.segment_statistics(name, a, [b], "13a")
            for a, b in zip(replies, references, strict=True)
        ]
        score = mt_metrics.corpus_score(name, list(map(sum, zip(*counts, strict=True))))
        assert score == pytest.approx(sacrebleu_metric(replies, [references]).score)
