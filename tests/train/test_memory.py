import pytest
import torch
from shapes import SHAPES
from transformers import AutoModelForCausalLM

from endonym import Train, UserError
from endonym.train.engine import memory
from endonym.train.engine import trainer as loop

GIB = 2**30


@pytest.fixture
def card(monkeypatch):
    """Pretend that there is a GPU with so many GiB."""

    def with_room(gib):
        monkeypatch.setattr(memory, "device_kind", lambda: "cuda")
        monkeypatch.setattr(memory, "dtype_for", lambda *_: "bfloat16")
        monkeypatch.setattr(memory, "room_for", lambda *_: gib * GIB)

    return with_room


@pytest.fixture(scope="module")
def e4b():
    with torch.device("meta"):
        return memory.sizes_of(AutoModelForCausalLM.from_config(SHAPES["gemma-4-e4b"]()))


def celtic(**more):
    return Train(
        corpus="x",
        tokens=1,
        base="x",
        **{"rank": 128, "embedding_rate": 1e-5, "context": 2048} | more,
    )


def test_the_shape_is_e4bs(e4b):
    assert (round(e4b.parameters / 1e9, 2), round(e4b.table / 1e9, 1)) == (7.46, 2.8)


def test_a_larger_card_recomputes_less(card, e4b):
    fits = []
    for gib in (22, 40, 139):
        card(gib)
        memory.check_fits(e4b, celtic(), 1)
        fits.append(memory.choose_fit(e4b, celtic(), 32, 1, compiled=True))
    assert fits[0].recomputed > fits[1].recomputed >= fits[2].recomputed == 0
    assert fits[2].rows > fits[0].rows


def test_a_run_that_cannot_fit_names_what_would(card, e4b):
    card(16)
    with pytest.raises(UserError, match=r"16\.0 are free.*--four-bit .*no --embedding-rate"):
        memory.check_fits(e4b, celtic(), 1)
    card(79)
    with pytest.raises(UserError, match=r"--method rslora .*such GPUs"):
        memory.check_fits(e4b, celtic(method="full", embedding_rate=None), 1)


def test_it_is_refused_before_the_text_is_read(do, tokenizer, tmp_path):
    (tmp_path / "broken.jsonl").write_text("{")
    with pytest.raises(UserError, match="GiB at the least"):
        do(Train, tmp_path / "broken.jsonl", tokenizer=tokenizer, size="40b", tokens=1)


def test_running_out_of_memory_takes_the_step_again_with_the_same_result(
    do, tiny, text, monkeypatch
):
    settings = {"tokens": 512, "batch_tokens": 128, **tiny}
    expected, learn = do(Train, text, **settings).manifest.results, loop.Trainee.learn

    def greedy(trainee, batch, *more):
        loss = learn(trainee, batch, *more)
        if len(batch["inputs"]) > 1:
            raise torch.OutOfMemoryError
        return loss

    monkeypatch.setattr(loop.Trainee, "learn", greedy)
    found = do(Train, text, **settings).manifest.results
    assert (expected["micro_batch"], found["micro_batch"]) == (4, 1)
    torch.testing.assert_close(found["loss"], expected["loss"], atol=1e-4, rtol=0)
