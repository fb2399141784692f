"""Fixtures shared by all tests: a step runner, a mock chat server, and tiny trained models."""

import itertools

import pytest
from hypothesis import settings
from kit import sentences, write_jsonl
from scripted import ScriptedServer

import endonym

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def do(tmp_path):
    """Return a function that runs a step into a new folder: `do(Dedup, texts, threshold=0.9)`.

    An input that is a list of strings or dicts is first written to a JSONL file.
    """
    numbers = itertools.count()

    def run_step(kind, corpus, **fields):
        def as_file(value):
            is_rows = isinstance(value, list) and isinstance(value[0], str | dict)
            return write_jsonl(tmp_path / f"rows{next(numbers)}.jsonl", value) if is_rows else value

        # Idle torch threads busy-wait, which slows down the tests that run in parallel.
        if kind in (endonym.Train, endonym.Eval):
            fields.setdefault("workers", 1)
        inputs = {name: as_file(fields.pop(name)) for name in kind.input_fields() if name in fields}
        step = kind(**{kind.input_fields()[0]: as_file(corpus)}, **inputs, **fields)
        return endonym.run(step, tmp_path / f"out{next(numbers)}")

    return run_step


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    """Forget the API keys that other tests registered, which would be masked in this one."""
    monkeypatch.setattr("endonym.pipeline.privacy._secret_fragments", frozenset())


@pytest.fixture
def server(monkeypatch):
    """Start a mock chat server on localhost. Each test sets its replies."""
    monkeypatch.setattr("endonym.client.openai_client.RETRIES", 2)
    with ScriptedServer() as scripted:
        yield scripted


@pytest.fixture
def small_shards(monkeypatch):
    """Make a few kilobytes of text span many shards and blocks."""
    monkeypatch.setattr("endonym.data.file_splits.SHARD_BYTES", 4000)
    monkeypatch.setattr("endonym.data.file_io.BLOCK", 1000)
    monkeypatch.setattr("endonym.text.characters._SLICE", 1000)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    """Write a JSONL training corpus that a tiny model can learn."""
    return write_jsonl(tmp_path_factory.mktemp("text") / "text.jsonl", map(sentences, range(300)))


@pytest.fixture(scope="session")
def held_out(tmp_path_factory):
    """Write a JSONL held-out set from the same grammar as `text`."""
    rows = map(sentences, range(1000, 1020))
    return write_jsonl(tmp_path_factory.mktemp("held") / "held.jsonl", rows)


@pytest.fixture(scope="session")
def tokenizer(text, tmp_path_factory):
    """Train a tokenizer of 400 tokens on `text`."""
    step = endonym.TrainTokenizer(corpus=text, vocab_size=400)
    return endonym.run(step, tmp_path_factory.mktemp("made") / "tokenizer")


@pytest.fixture(scope="session")
def tiny(tokenizer):
    """Return the settings of a model that trains in about a second."""
    return {"tokenizer": tokenizer, "size": "40k", "context": 32, "dtype": "float32", "workers": 1}


@pytest.fixture(scope="session")
def model(text, held_out, tiny, tmp_path_factory):
    """Train a tiny model on `text`, with a context of 32 tokens."""
    step = endonym.Train(corpus=text, tokens="40k", batch_tokens=256, validation=held_out, **tiny)
    return endonym.run(step, tmp_path_factory.mktemp("made") / "model")


@pytest.fixture(scope="session")
def roomy(text, tiny, tmp_path_factory):
    """Train a tiny model whose context (256 tokens) holds a whole conversation."""
    step = endonym.Train(corpus=text, tokens="30k", batch_tokens=256, **tiny | {"context": 256})
    return endonym.run(step, tmp_path_factory.mktemp("made") / "roomy")


@pytest.fixture(scope="session")
def chatty(roomy, tmp_path_factory):
    """Fine-tune a LoRA adapter for `roomy` that answers every prompt with a greeting."""
    folder = tmp_path_factory.mktemp("made")
    rows = [{"instruction": sentences(n, 1)[: 2 + n % 9], "output": "Helo."} for n in range(40)]
    settings = {"epochs": 12, "learning_rate": 5e-3, "rank": 8, "dtype": "float32", "workers": 1}
    rows = write_jsonl(folder / "chats.jsonl", [row | {"license": "CC-BY-SA-4.0"} for row in rows])
    step = endonym.Sft(conversations=rows, base=roomy, name="Mali", **settings)
    return endonym.run(step, folder / "chatty")
