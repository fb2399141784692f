"""`train` on text, pairs and conversations together."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from kit import sentences, write_jsonl

from endonym import Train, UserError
from endonym.data.conversations import single_turn_chat
from endonym.data.model_languages import model_languages
from endonym.model.chat.loss_mask import render_transcripts, tokenize_with_loss_mask
from endonym.pipeline.sources import find_source
from endonym.text.ragged import Ragged
from endonym.train.data.bin_packing import Example, pack_examples
from endonym.train.data.mix import plan_mix
from endonym.train.data.pair_examples import PairReader
from endonym.train.data.sequences import IGNORE_INDEX
from endonym.train.data.sft_examples import to_example
from endonym.train.data.text_dataset import TextDataset
from endonym.train.data.token_noise import NoisySource
from endonym.train.engine import setup

QUICK = {"rank": 4, "context": 256, "dtype": "float32", "workers": 1}


def pair(number, **fields):
    return {"text": f"cath {number}", "english": f"cat {number}", "language": "cym", **fields}


@pytest.fixture
def translations(monkeypatch):
    """Collect the pair readers of a run, each with the examples that it gave."""
    readers, examples = [], PairReader.examples

    def recorded(reader):
        readers.append((reader, list(examples(reader))))
        return iter(readers[-1][1])

    monkeypatch.setattr(PairReader, "examples", recorded)
    return readers


def test_a_pair_is_two_conversations_and_machine_text_has_no_loss(
    do, chatty, text, translations, tmp_path
):
    rows = [
        pair(1, english="cat <|endoftext|>"),
        pair(2, machine_translated="other", teacher="small"),
        {"text": "ci", "translation": "perro", "translation_language": "spa", "language": "cym"},
    ]
    pairs = write_jsonl(tmp_path / "pairs.jsonl", rows)
    trained = do(Train, text, base=chatty, pairs=pairs, tokens=1024, weights=[1, 1], **QUICK)
    expected = [
        ("Translate into Welsh: cat <|endoftext|>", "cath 1"),
        ("Translate into English: cath 1", "cat <|endoftext|>"),
        ("Translate into Welsh: cat 2", "cath 2"),
        ("Translate into Welsh: perro", "ci"),
        ("Translate into Spanish: ci", "perro"),
    ]
    ((reader, examples),) = translations
    for example, turns in zip(examples, expected, strict=True):
        transcripts = list(render_transcripts(reader._renderer, single_turn_chat(*turns)))
        (as_sft_reads_it,) = map(to_example, tokenize_with_loss_mask(reader._renderer, transcripts))
        assert np.array_equal(example.inputs, as_sft_reads_it.inputs)
        assert np.array_equal(example.targets, as_sft_reads_it.targets)
    data = trained.manifest.results["data"]
    assert {(e["machine"], e["rows"]) for e in data if e["unit"] == "pairs"} == {
        (None, 2),
        ("small", 1),
    }


def test_a_model_translates_into_the_language_of_most_of_its_pairs(do, chatty, text):
    spanish = {"translation": "perro", "translation_language": "spa", "language": "cym"}
    pairs = [pair(1), spanish | {"text": "ci"}, spanish | {"text": "ci mawr"}]
    trained = do(Train, text, base=chatty, pairs=pairs, tokens=512, **QUICK)
    assert model_languages(find_source(str(trained.path))) == (("cym",), "spa")


def test_pairs_from_the_validation_text_are_not_trained_on(
    do, chatty, text, translations, tmp_path
):
    sentence = "Mae hon yn frawddeg hir iawn sydd yn y testun dilysu."
    validation = write_jsonl(tmp_path / "v.jsonl", ["Un. " + sentence.replace(" sydd", "\nsydd")])
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [pair(1), pair(2, text=sentence)])
    do(Train, text, base=chatty, pairs=pairs, validation=validation, tokens=512, **QUICK)
    assert translations[0][0].outcomes == {"kept": 2}
    assert len(translations[0][0].validation) == 2


@pytest.mark.parametrize(("count", "held_out"), [(1500, 15), (150, 0)])
def test_early_stopping_holds_out_pairs_that_are_unrelated_to_the_text(
    do, chatty, text, translations, count, held_out
):
    pairs = [
        pair(n, text=f"Mae {n} cath yn yr ardd heddiw.", english=f"There are {n} cats out today.")
        for n in range(count)
    ]
    do(Train, text, base=chatty, pairs=pairs, early_stopping=True, tokens=512, **QUICK)
    ((reader, examples),) = translations
    assert (len(examples), len(reader.validation)) == (2 * (count - held_out), 2 * held_out)
    trained = {example.inputs.tobytes() for example in examples}
    assert not any(example.inputs.tobytes() in trained for example in reader.validation)


@pytest.mark.parametrize(("language", "is_english"), [("sco", False), ("eng", True)])
def test_held_out_text_is_not_english_if_its_corpus_names_another_language(
    do, chatty, monkeypatch, language, is_english
):
    specs, launch = [], setup.launch_training
    monkeypatch.setattr(setup, "launch_training", lambda *a: specs.append(a[0]) or launch(*a))
    rng = np.random.default_rng(0)
    words = str.split("the children went to school in the morning with their friends and books")
    rows = [{"text": " ".join(rng.choice(words, 60)), "language": language} for _ in range(300)]
    do(Train, rows, base=chatty, tokens=512, **QUICK)
    (name,) = (name for name in specs[0].validation_sets if name.endswith("(held out)"))
    assert (name in specs[0].english_sets) == is_english


def test_a_reply_from_the_validation_text_is_not_trained_on(do, chatty, text):
    held, other = "Mae hon yn frawddeg hir iawn sydd yn y testun dilysu.", "Nid yw hon yno o gwbl."
    chats = [
        {"id": "copied", **single_turn_chat("Beth yw hon?", f"Wel. {held}")},
        {"id": "asked", **single_turn_chat(held, other)},
    ]
    trained = do(
        Train, text, base=chatty, conversations=chats, validation=[held], tokens=512, **QUICK
    )
    (row,) = map(json.loads, (trained / "rejected.jsonl").read_text().splitlines())
    assert (row["id"], row["reason"]) == ("copied", "held_out")
    assert [
        e["rows"] for e in trained.manifest.results["data"] if e["unit"] == "conversations"
    ] == [1]
    assert not any("left out" in warning for warning in trained.manifest.warnings)


def test_plain_text_given_as_pairs_is_refused(do, chatty, text):
    with pytest.raises(UserError, match="is not a translation pair"):
        do(Train, text, base=chatty, pairs=text, tokens=512, **QUICK)


def test_weights_cover_all_three_kinds_and_a_base_model_gets_a_template(do, roomy, text, tmp_path):
    pairs = write_jsonl(tmp_path / "pairs.jsonl", map(pair, range(20)))
    rows = [{"instruction": sentences(n, 1), "output": "Helo."} for n in range(20)]
    chats = write_jsonl(tmp_path / "chats.jsonl", rows)
    inputs = {"pairs": pairs, "conversations": chats, "weights": [2, 1, 1]}
    trained = do(Train, text, base=roomy, tokens=2048, **inputs, **QUICK)
    assert [row[2] for row in trained.manifest.tables[0].rows] == [1024, 512, 512]
    assert (trained / "chat_template.jinja").exists()


def test_without_weights_epochs_are_equal_and_a_short_run_upsamples_small_sources():
    def epochs(**budget):
        step = Train(corpus="a", pairs="b", conversations="c", base="d", context=10, **budget)
        sizes = [1_000_000, 250_000, 1000]
        return (plan_mix(step, ["a", "b", "c"], sizes, 1)[0] * 10 / sizes).tolist()

    assert epochs(epochs=2) == pytest.approx([2, 2, 2], rel=0.01)
    text, pairs, conversations = epochs(tokens=500_000)
    assert conversations == pytest.approx(4, rel=0.01) and text < pairs
    assert text == pytest.approx(2 / 3 * 0.496, rel=0.01)  # The square roots are as 2 to 1.


def test_kind_weights_set_each_kinds_part_and_a_small_input_is_not_repeated_past_four_epochs():
    def tokens(sizes, **inputs):
        step = Train(base="e", context=10, tokens=100_000, kind_weights=[6, 1, 3], **inputs)
        return (plan_mix(step, list("abcd"), sizes, 1)[0] * 10).tolist()

    inputs = {"corpus": ["a", "b"], "pairs": "c", "conversations": "d"}
    expected = [40_000, 20_000, 10_000, 30_000]  # The square roots of the texts are as 2 to 1.
    assert tokens([4_000_000, 1_000_000, 9_000_000, 50_000], **inputs) == pytest.approx(
        expected, rel=0.01
    )
    assert tokens([4_000_000, 1_000_000, 0, 2500], **inputs) == pytest.approx(
        [60_000, 30_000, 0, 10_000], rel=0.01
    )


def test_token_noise_changes_that_fraction_of_the_inputs_and_no_target():
    documents = Ragged(np.arange(10, 20_010), np.arange(0, 20_001, 500))
    source = SimpleNamespace(open=partial(TextDataset, documents))
    datasets = source.open(1, [0]), NoisySource(source, 0.1, sequences=5).open(1, [0])
    assert np.array_equal(*(dataset.sequence(4, 20_000).inputs for dataset in datasets))
    clean, noisy = (dataset.sequence(3, 20_000) for dataset in datasets)
    assert np.array_equal(clean.targets, noisy.targets)
    assert (clean.inputs != noisy.inputs).mean() == pytest.approx(0.1, abs=0.01)
    assert (noisy.inputs[noisy.positions == 0] == 1).all()


def test_token_noise_leaves_prompts_and_padding_alone(tmp_path):
    ids = np.arange(10, 31)  # The reply is 20 to 30.
    example = Example(ids[:-1], np.where(ids[1:] < 20, IGNORE_INDEX, ids[1:]), (11,))
    packed = pack_examples([example] * 3, 64, tmp_path / "tokens")
    clean = packed.open(1, [0]).sequence(0, 64).inputs
    noisy = NoisySource(packed, 1, sequences=1).open(1, [0]).sequence(0, 64).inputs
    assert np.array_equal(clean[clean < 20], noisy[clean < 20])
    assert (noisy[clean >= 20] >= 20).all() and (clean != noisy).sum() > 20
