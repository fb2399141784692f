"""Mining loops, the FTPO loss, and the `ftpo` step."""

import json
from collections import Counter
from random import Random

import pytest
import torch
from kit import only_task, sentences
from tokenizers import Tokenizer
from tokenizers.decoders import ByteFallback
from tokenizers.models import BPE

from endonym import Eval, Ftpo, MineLoops, Report, Train, UserError
from endonym.checks.loops import Loop, find_loop, is_repetitive
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.load import load_tokenizer
from endonym.pipeline.sources import find_source
from endonym.train.ftpo import mine_loops
from endonym.train.ftpo.preference_pairs import (
    PreferenceRow,
    choose_alternatives,
    downsample_frequent,
    find_rejected_index,
)
from endonym.train.objectives.ftpo import ftpo_loss


def loss_of(logits, reference, chosen):
    """Return FTPO's loss and wins for a batch in which token 0 is always the rejected one."""
    logits, reference = torch.as_tensor(logits), torch.as_tensor(reference)
    mask = torch.tensor([[n in tokens for n in range(logits.shape[1])] for tokens in chosen])
    targets = mask.sum() + len(mask)
    weights = 1 / torch.tensor([len(mask), mask.numel() - targets, targets]).expand(len(mask), 3)
    return ftpo_loss(logits, reference, mask, torch.zeros(len(mask), dtype=int), weights)


@pytest.mark.parametrize(("gap", "loss"), [(0, 2.1269), (1, 0.6566), (2, 0), (3, 0)])
def test_the_preference_loss_matches_values_worked_out_from_the_formula(gap, loss):
    logits = [[1.0, 1.0 + gap, 0.3]]
    actual, wins = loss_of(logits, logits, [{1}])
    assert (actual.item(), wins.item()) == (pytest.approx(loss, abs=1e-4), gap > 0)


def test_the_mse_terms_are_means_over_the_batch_and_the_taper_has_a_gradient():
    logits = [[0.0, 5, 5, 1], [0, 5, 0, 0]]
    reference = [[0.2, 3, 5, 0], [1.5, 5, 2, 0]]
    other_mse, target_mse = (1 + 4 + 0) / 3, (0 + 1.5**2 + 0 + 1**2 + 0) / 5
    assert loss_of(logits, reference, [{1, 2}, {1}])[0].item() == pytest.approx(
        0.4 * other_mse + 0.05 * target_mse
    )
    moving = torch.tensor([[0.0, 1, 0]], requires_grad=True)
    loss_of(moving, moving.detach(), [{1}])[0].backward()
    assert moving.grad[0, 1].item() == pytest.approx(-0.5 * 1.3133 - 0.5 * 0.7311, abs=1e-4)


@pytest.fixture(scope="module")
def renderer_and_encode(tokenizer):
    bundle = load_tokenizer(find_source(str(tokenizer.path)))
    return ChatRenderer(bundle, ()), lambda text: bundle.raw.encode(text).ids


def test_the_rejected_token_starts_the_second_repetition_even_with_byte_tokens(renderer_and_encode):
    renderer, encode = renderer_and_encode
    tokens = encode("यो" + "। नमस्ते संसार" * 7)
    index = find_rejected_index(renderer, tokens, find_loop(renderer.decode(tokens)))
    assert renderer.decode(tokens[:index]) == "यो। नमस्ते संसार। "
    assert tokens[index] == encode("न")[0] and len(encode("न")) == 3


def test_a_loop_that_begins_inside_a_word_is_broken_before_a_word(renderer_and_encode):
    renderer, encode = renderer_and_encode
    tokens = encode("xyzzy" + " qwzzy" * 12)
    assert (
        renderer.decode(
            tokens[: find_rejected_index(renderer, tokens, find_loop(renderer.decode(tokens)))]
        ).strip()
        == "xyzzy qwzzy"
    )


def test_a_decoder_that_garbles_a_whole_run_of_bytes_gives_the_same_index():
    bytewise = Tokenizer(BPE({f"<0x{n:02X}>": n for n in range(256)}, [], byte_fallback=True))
    bytewise.decoder = ByteFallback()
    unit = "我们今天去学校，然后回家吃饭。"
    text = "好" + unit * 6
    assert find_rejected_index(bytewise, list(text.encode()), find_loop(text)) == 3 * (
        1 + len(unit)
    )


def test_a_loop_that_varies_is_still_repetitive():
    clauses = [f"then they sold their house {name}" for name in ("Aled", "Bethan", "Carys", "Dewi")]
    longer = " ".join(f"and {clause}" for clause in clauses)
    assert not find_loop(longer) and is_repetitive(longer)  # 9 of its 25 n-grams repeat
    assert not is_repetitive(" ".join(clauses)) and not is_repetitive("")  # 6 of 21


def test_alternatives_are_neither_blank_nor_the_same_word(renderer_and_encode):
    renderer, encode = renderer_and_encode
    (b, upper, blank, c, d, e) = (encode(text)[0] for text in "bB cde")
    logits = {b: 9, upper: 8.9, blank: 8.8, c: 7, d: 6.6, e: 6.5}
    assert choose_alternatives(renderer, b, logits) == [
        c,
        d,
    ]  # exp(-0.4 / 0.1) is 1.8%, and exp(-5) is 0.7%


def test_frequent_tokens_are_downsampled():
    rows = [PreferenceRow([], max(n, 500), [n]) for n in range(1000)]
    counts = Counter(row.rejected == 500 for row in downsample_frequent(rows, Random(0)))
    assert counts.total() == 700 and counts[True] < 0.55 * counts[False]


def test_a_model_that_loops_stops_looping_on_prompts_that_it_never_saw(do, tiny, held_out, model):
    words = sentences(1, 8).replace(".", "").split()
    texts = [
        f"{sentences(n, 1)} {f'{words[n % 5]} ' * (30 if n % 3 else 1)}end." for n in range(150)
    ]
    looper = do(Train, texts, tokens="60k", batch_tokens=512, **tiny | {"context": 128})
    prompts = [{"prompt": sentences(n, 1)} for n in range(1000, 1150)]
    against = [row["prompt"] for row in prompts[:10]]
    mined = do(MineLoops, prompts, model=looper, max_tokens=60, against=against, workers=1)
    checks = [
        json.loads(line)["prompt"] for line in (mined / "check.jsonl").read_text().splitlines()
    ]
    assert len(checks) == 28 and not set(checks) & set(against)

    settings = {"rank": 8, "learning_rate": 2e-3, "epochs": 40, "dtype": "float32", "workers": 1}
    fixed = do(Ftpo, mined, base=looper, stop_at=0.9, validation=held_out, **settings)
    results = fixed.manifest.results
    assert results["loops"]["before"] > 20 >= 2 * results["loops"]["after"]
    assert results["wins"] >= 0.9 and results["tokens"] < results["rows"] * 64
    assert results["repetitive"]["before"] >= results["loops"]["before"]
    assert "lm_head" in (fixed / "adapter_config.json").read_text()
    loaded = only_task(do(Eval, fixed, task=held_out, dtype="float32"))["bits_per_byte"]
    decode = Tokenizer.from_file(str(looper / "tokenizer.json")).decode
    rows = map(json.loads, (mined / "data.jsonl").read_text().splitlines())
    contexts = [decode(row["context"]) for row in rows][:5]
    assert only_task(do(Eval, fixed, task=contexts))["trained_on"] == 5
    assert loaded == pytest.approx(results["validation"]["held.jsonl"][-1][1], rel=1e-4)
    with pytest.raises(UserError, match="mined from another model"):
        do(Ftpo, mined, base=model)


@pytest.mark.parametrize("base", ["roomy", "chatty"])
def test_an_adapter_that_does_not_help_is_reset_to_its_base(
    do, request, held_out, base, monkeypatch
):
    base = request.getfixturevalue(base)
    monkeypatch.setattr(mine_loops, "find_loop", lambda _: Loop(0, 1))  # Every reply loops.
    mined = do(
        MineLoops, [sentences(n, 1)[:9] for n in range(9)], model=base, max_tokens=6, workers=1
    )
    fixed = do(Ftpo, mined, base=base, rank=4, learning_rate=0.01, dtype="float32", workers=1)
    assert "left as it was" in (do(Report, fixed) / "report.html").read_text("utf-8")
    scores = [
        only_task(do(Eval, m, task=held_out, limit=4))["bits_per_byte"] for m in (base, fixed)
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-6)
