"""`tokenizer train`, with its fertility as `tokenizer compare` measures it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, needs_shared
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer

from endonym import CompareTokenizers, TrainTokenizer, UserError

AWKWARD = "नेपालको किताब २०८१ ta\u0302n և 12345 don't  \n\n x\u200dy"


def load_raw(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_auto_tokenizer_gives_the_same_ids(tokenizer, model):
    """Next to a Qwen3 config, AutoTokenizer must not switch to Qwen2's regex and NFC."""
    pieces = load_raw(tokenizer).pre_tokenizer.pre_tokenize_str(AWKWARD)
    for folder in (tokenizer, model):
        reloaded = AutoTokenizer.from_pretrained(folder.path)
        assert reloaded(AWKWARD).input_ids == load_raw(tokenizer).encode(AWKWARD).ids
        assert reloaded.backend_tokenizer.pre_tokenizer.pre_tokenize_str(AWKWARD) == pieces
        assert (len(reloaded), reloaded.eos_token) == (400, "<|endoftext|>")


@given(st.text(st.characters(codec="utf-8")))
def test_any_text_survives_a_round_trip(tokenizer, text):
    assert load_raw(tokenizer).decode(load_raw(tokenizer).encode(text).ids) == text


def test_fertility_and_floor_match_a_manual_count(do, tmp_path):
    trained = do(TrainTokenizer, ["किताब नेपाल"] * 5, vocab_size=270)
    alphabet = {byte: n for n, byte in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    gpt2 = Tokenizer(models.BPE(alphabet, []))
    gpt2.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    gpt2.save(str(tmp_path / "gpt2.json"))
    compared = do(CompareTokenizers, ["किताब नेपाल"], tokenizer=(trained, tmp_path / "gpt2.json"))
    first, second = compared.manifest.results["fertility"]
    # The text has 31 bytes, and 11 merges save 11 or more. GPT-2 splits at each vowel sign.
    assert (first["floor"], second["floor"], second["fertility"]) == (1, 5, 15.5)
    assert first["tokens"] == len(load_raw(trained).encode("किताब नेपाल").ids) <= 20


def test_too_little_text_is_refused(do):
    with pytest.raises(UserError, match="fills only 26"):
        do(TrainTokenizer, ["abc abd"], vocab_size=1000)


@needs_shared
def test_nepali_needs_under_1_75_tokens_per_word(do):
    files = tuple(path for path in (SHARED / "corpus/npi").iterdir() if "garbled" not in path.name)
    nepali = do(TrainTokenizer, files, vocab_size=32_768)
    compared = do(
        CompareTokenizers, SHARED / "parallel/ntrex/newstest2019-ref.nep.txt", tokenizer=nepali
    )
    assert compared.manifest.results["fertility"][0]["fertility"] <= 1.75
