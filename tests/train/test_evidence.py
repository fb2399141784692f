"""What a run says of itself rests on enough text, and on text that it did not train on."""

import json
from random import Random
from statistics import fmean

import numpy as np
import pytest
from kit import kept, prose
from scipy import stats

from endonym import Ingest, Train
from endonym.model.load import load_vocabulary
from endonym.train.distributed import launch as ranks
from endonym.train.engine.metrics import is_clearly_worse


def test_the_summary_gives_mean_and_held_out_losses(model):
    lines = map(json.loads, (model / "logs/metrics.jsonl").read_text().splitlines())
    losses = [line["loss"] for line in lines if "loss" in line]
    ((_, before, after),) = model.manifest.tables[1].rows
    assert model.manifest.summary.endswith(
        f"mean training loss {fmean(losses[:15]):.2f} in the first 15 steps and "
        f"{fmean(losses[-15:]):.2f} in the last 15; "
        f"bits per byte {before:.3f} to {after:.3f} on held.jsonl"
    )


def test_an_alarm_needs_a_change_that_a_paired_t_test_finds():
    chance, verdicts = Random(0), []
    for _ in range(40):
        after = [100 * chance.gauss(1.06, 0.1) for _ in range(8)]
        test = stats.ttest_1samp(after, 100, alternative="greater")
        verdicts.append(is_clearly_worse([100] * 8, after))
        assert verdicts[-1] == (test.pvalue < 0.05 and fmean(after) > 103)
    assert 5 < sum(verdicts) < 35


@pytest.fixture
def order_of(do, tiny, monkeypatch):
    """Prepare a run, without training it."""

    def stop(order, *_):
        raise StopIteration(order)

    def prepare(corpus):
        monkeypatch.setattr(ranks, "lead", stop)
        with pytest.raises(StopIteration) as stopped:
            do(Train, corpus, tokens=32, **tiny)
        return stopped.value.value

    return prepare


def test_the_pieces_of_a_document_are_held_out_together(do, order_of):
    corpus = do(Ingest, [f"{prose(n, 6)}.\n\n{prose(-n, 6)}." for n in range(1, 600)], max_chars=60)
    documents = np.array([row["id"].partition("/")[0] for row in kept(corpus)])
    held = order_of(corpus).supplies[0].held_out
    assert len(held) == 2 * len(set(documents[held])) > 0
    assert not set(documents[held]) & set(np.delete(documents, held))


def test_a_held_out_document_with_a_copy_in_training_is_not_watched(order_of):
    texts = [prose(n, 14) for n in range(900)]
    texts += [f"{text} eto" for text in texts[:450]]
    order = order_of(texts)
    (watched,) = order.panels.values()
    assert 0 < len(watched) < len(order.supplies[0].held_out)
    assert set(watched) <= set(texts[450:900])


def test_validation_text_that_is_trained_on_is_named(do, tiny):
    made = do(Train, [prose(1), prose(2)], validation=[prose(2), prose(3)], tokens=64, **tiny)
    assert made.manifest.warnings[0].startswith("1 of the 2 validation texts")


@pytest.mark.parametrize("is_cut", [False, True])
def test_the_end_of_a_book_is_held_out_and_watched(do, order_of, is_cut):
    books = ["\n\n".join(f"{prose(900 * b + n, 14)}." for n in range(400 + b)) for b in (0, 1)]
    order = order_of(do(Ingest, books, max_chars=200) if is_cut else books)
    (watched,), (text,) = order.panels.values(), order.supplies
    stream = text.stream(0, [0])
    assert 200 <= text.packed.sizes.sum() - stream.tokens <= 0.01 * text.packed.sizes.sum()
    trained = load_vocabulary(order.tokenizer).plain.decode(stream.row(0, stream.tokens).targets)
    assert any(book.endswith(watched[-1]) for book in books)
    assert not any(one[-60:] in trained for one in watched) and books[0][:60] in trained
