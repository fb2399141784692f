"""Fixtures for the slow end-to-end tests, which `make test-whole` runs."""

import pytest
from kit import SHARED, write_jsonl

from endonym import Ingest, Sft, Train, TrainTokenizer, run


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """Train a tiny chat model on a small sample of every language in the shared data."""
    folder = tmp_path_factory.mktemp("base")
    text = run(Ingest(corpus=SHARED / "corpus", max_bytes="2m", max_chars=1000), folder / "text")
    tokenizer = run(TrainTokenizer(corpus=text, vocab_size=2000), folder / "tokenizer")
    small = {"context": 1024, "batch_tokens": 1024, "dtype": "float32", "workers": 1}
    step = Train(corpus=text, tokenizer=tokenizer, size="230k", tokens="60k", **small)
    rows = [{"instruction": f"Say {n}.", "output": "It is so."} for n in range(100)]
    rows, pretrained = write_jsonl(folder / "rows.jsonl", rows), run(step, folder / "plain")
    tuning = {
        "method": "full",
        "epochs": 6,
        "learning_rate": 1e-3,
        "replay": text,
        "replay_share": 0.5,
    }
    return run(Sft(conversations=rows, base=pretrained, **tuning, **small), folder / "base").path
