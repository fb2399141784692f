"""`tokenizer extend`: new tokens, their embeddings, and unchanged English."""

import json

import pytest
import torch
import transformers as hf
from architectures import GEMMA4, random_model
from kit import prose, sentences
from tokenizers import Tokenizer, decoders, models, normalizers, trainers

from endonym import ExtendTokenizer, UserError

ARMENIAN = str.maketrans("bcdfglmnprstaeiouâ", "բգդզթլմնպրստաեիոըէ")
TEXTS = [sentences(n).translate(ARMENIAN) for n in range(60)]
LATIN = [prose(n).replace("â", "y") for n in range(81)]
UNSEEN = sentences(999).translate(ARMENIAN) + " 12 և 🙂"


def load_tokenizer_and_model(folder):
    return hf.AutoTokenizer.from_pretrained(folder), hf.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def gemma(tmp_path):
    """A tiny Gemma 4 model, with a SentencePiece-style tokenizer that has byte fallback."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    specials = ["<eos>", *(f"<0x{n:02X}>" for n in range(256))]
    letters = list("".join(TEXTS).replace(" ", "▁"))
    trainer = trainers.BpeTrainer(vocab_size=390, special_tokens=specials, initial_alphabet=letters)
    tokenizer.train_from_iterator(map(sentences, range(50)), trainer)
    tokenizer_json = json.loads(tokenizer.to_str())
    tokenizer_json["added_tokens"] = tokenizer_json["added_tokens"][:1]
    hf_tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(tokenizer_json)), eos_token="<eos>"
    )
    # As in Qwen's tokenizer, this special token has an id after those of the merges.
    hf_tokenizer.add_special_tokens({"additional_special_tokens": ["<turn>"]})
    hf_tokenizer.save_pretrained(tmp_path / "gemma")
    hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**GEMMA4)).save_pretrained(tmp_path / "gemma")
    return tmp_path / "gemma"


@pytest.mark.parametrize("kind", ["byte-level", "gemma"])
def test_new_tokens_are_used_round_trip_and_leave_english_alone(
    kind, do, model, gemma, monkeypatch
):
    monkeypatch.setattr("endonym.model.safetensors_io.CHUNK_ELEMENTS", 1000)
    base = gemma if kind == "gemma" else model.path
    extended = do(ExtendTokenizer, [*TEXTS, *LATIN[:40]], base=base, add=120, start="mean")
    (old, before), (new, after) = (
        load_tokenizer_and_model(base),
        load_tokenizer_and_model(extended.path),
    )
    ids, english = new.encode(UNSEEN), f"{LATIN[3]} <turn> <|im_end|> It's “so” – 12."
    assert len(new) == len(old) + 120 and len(ids) < 0.6 * len(old.encode(UNSEEN))
    assert new.decode(ids) == UNSEEN and new.encode(english) == old.encode(english)

    token = max(ids)
    pieces = old.backend_tokenizer.model.tokenize(new.convert_ids_to_tokens(token))
    embedding_names = [name for name, _ in after.named_parameters() if "embed_tokens" in name]
    assert len(embedding_names) == (2 if kind == "gemma" else 1) and token >= len(old)
    for name in embedding_names:
        rows, grown = before.get_parameter(name), after.get_parameter(name)
        torch.testing.assert_close(grown[token], rows[[piece.id for piece in pieces]].mean(0))
    english_ids = torch.tensor([old.encode(english)[:30]])
    torch.testing.assert_close(
        after(english_ids).logits[..., : len(old)], before(english_ids).logits[..., : len(old)]
    )
    assert after(torch.tensor([ids[:30]])).logits.isfinite().all()


def test_in_latin_letters_only_pairs_that_the_english_lacks_are_merged(do, model):
    texts, english = LATIN[:80], LATIN[80:]
    with pytest.raises(UserError, match=r"only 0 of 40 .* --english"):
        do(ExtendTokenizer, texts, base=model, add=40)
    extended = do(ExtendTokenizer, texts, base=model, add=40, english=english)
    old, new = (hf.AutoTokenizer.from_pretrained(artifact.path) for artifact in (model, extended))
    assert new.encode(english[0]) == old.encode(english[0])
    assert len(new.encode(texts[0])) < len(old.encode(texts[0]))


@pytest.mark.parametrize("kind", ["tied", "untied", "gemma"])
def test_fitted_embeddings_predict_new_tokens_at_their_real_frequency(
    kind, do, model, gemma, tmp_path
):
    base = {"tied": model.path, "gemma": gemma}.get(kind, tmp_path / "untied")
    if kind == "untied":
        random_model("llama").save_pretrained(base)
        hf.AutoTokenizer.from_pretrained(model.path).save_pretrained(base)
    errors = []
    for start in ("mean", "fitted"):
        hf_tokenizer, extended = load_tokenizer_and_model(
            do(ExtendTokenizer, TEXTS, base=base, add=60, start=start, workers=1).path
        )
        ids, new = (
            torch.tensor([[0, *hf_tokenizer.encode(text)[:30]] for text in TEXTS]),
            len(hf_tokenizer) - 60,
        )
        expected = extended(ids).logits[:, 1:].softmax(-1).mean((0, 1))[new : len(hf_tokenizer)]
        frequencies = ids.flatten().bincount(minlength=len(hf_tokenizer))[new:] / ids.numel()
        errors.append((frequencies * (frequencies / expected).clamp(min=1e-9).log().abs()).sum())
    assert errors[1] < errors[0] / 2
