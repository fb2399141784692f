"""A run's reported metrics use enough text, and only text that it did not train on."""

import json
from random import Random
from statistics import fmean

import numpy as np
import pytest
from kit import kept, prose
from scipy import stats

from endonym import Ingest, Train
from endonym.model.load import load_tokenizer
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


def test_a_regression_warning_needs_a_change_that_a_paired_t_test_finds():
    rng, verdicts = Random(0), []
    for _ in range(40):
        after = [100 * rng.gauss(1.06, 0.1) for _ in range(8)]
        test = stats.ttest_1samp(after, 100, alternative="greater")
        verdicts.append(is_clearly_worse([100] * 8, after))
        assert verdicts[-1] == (test.pvalue < 0.05 and fmean(after) > 103)
    assert 5 < sum(verdicts) < 35


@pytest.fixture
def spec_for(do, tiny, monkeypatch):
    """Return a function that sets a run up and returns its `RunSpec`, without training."""

    def stop(spec, *_):
        raise StopIteration(spec)

    def prepare(corpus):
        monkeypatch.setattr("endonym.train.engine.setup.launch_training", stop)
        with pytest.raises(StopIteration) as stopped:
            do(Train, corpus, tokens=32, **tiny)
        return stopped.value.value

    return prepare


def test_the_pieces_of_a_document_are_held_out_together(do, spec_for):
    corpus = do(Ingest, [f"{prose(n, 6)}.\n\n{prose(-n, 6)}." for n in range(1, 600)], max_chars=60)
    documents = np.array([row["id"].partition("/")[0] for row in kept(corpus)])
    held_out = spec_for(corpus).data_sources[0].held_out
    assert len(held_out) == 2 * len(set(documents[held_out])) > 0
    assert not set(documents[held_out]) & set(np.delete(documents, held_out))


def test_a_held_out_document_with_a_copy_in_training_is_not_validated_on(spec_for):
    texts = [prose(n, 14) for n in range(900)]
    texts += [f"{text} eto" for text in texts[:450]]
    spec = spec_for(texts)
    (validation,) = spec.validation_sets.values()
    assert 0 < len(validation) < len(spec.data_sources[0].held_out)
    assert set(validation) <= set(texts[450:900])


def test_validation_text_that_is_trained_on_gives_a_warning(do, tiny):
    trained = do(Train, [prose(1), prose(2)], validation=[prose(2), prose(3)], tokens=64, **tiny)
    assert trained.manifest.warnings[0].startswith("1 of the 2 validation texts")


@pytest.mark.parametrize("is_cut", [False, True])
def test_the_end_of_a_book_is_held_out_for_validation(do, spec_for, is_cut):
    books = ["\n\n".join(f"{prose(900 * b + n, 14)}." for n in range(400 + b)) for b in (0, 1)]
    spec = spec_for(do(Ingest, books, max_chars=200) if is_cut else books)
    (validation,), (source,) = spec.validation_sets.values(), spec.data_sources
    dataset = source.open(0, [0])
    total = source.corpus.sizes.sum()
    assert 200 <= total - dataset.tokens_per_epoch <= 0.01 * total
    epoch = dataset.sequence(0, dataset.tokens_per_epoch)
    trained = load_tokenizer(spec.tokenizer).raw.decode(epoch.targets)
    assert any(book.endswith(validation[-1]) for book in books)
    assert not any(text[-60:] in trained for text in validation) and books[0][:60] in trained
