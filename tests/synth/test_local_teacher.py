"""`backtranslate`, reverse instructions and the tests of a teacher, with a scripted local model."""

import json
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from cipher import (
    cipher_paragraph,
    decipher,
    encipher,
    output_rows,
    translate_as_requested,
    turn_texts,
)
from sacrebleu import corpus_chrf

from endonym import Backtranslate, Translate, UserError, WritePassages, WritePrecision
from endonym.client.batching import BatchingClient
from endonym.data.conversations import Reply
from endonym.synth.teacher_checks import QUESTION_TEST_TEXTS
from endonym.text.english import built_in_english
from endonym.text.sentences import is_complete_sentence, split_sentences

SENTENCES = [
    encipher(sentence)
    for text in built_in_english(None)[:12]
    for sentence in filter(is_complete_sentence, split_sentences(text))
][:36]
CORPUS = [{"text": text, "license": "CC0-1.0"} for text in SENTENCES]
HELD_OUT = [{"text": text, "english": decipher(text)} for text in SENTENCES[:6]]


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Stand in for the inference engine. A test sets `respond`, and reads `batches`."""
    folder = tmp_path / "small"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    model = SimpleNamespace(settings={"language": "hye", "teacher": folder}, batches=[])
    model.respond = lambda messages: translate_as_requested(messages[-1]["content"])

    def generate(prompts, _):
        model.batches.append(len(prompts))
        return [Reply(model.respond(prompt.messages)) for prompt in prompts]

    def load(source, _):
        return nullcontext(BatchingClient(source.name, source.digest, generate, 128))

    monkeypatch.setattr("endonym.client.local._load", load)
    return model


def test_pairs_are_labelled_licensed_and_leave_out_the_held_out_ones(do, local):
    artifact = do(Backtranslate, CORPUS, pairs=HELD_OUT, **local.settings)
    rows = pq.read_table(artifact / "data").to_pylist()
    assert len(rows) > 25 and {row["text"] for row in rows} <= set(SENTENCES[6:])
    for row in rows:
        assert row["license"] == "CC0-1.0 AND cc-by-nc-4.0"
        assert json.loads(row["metadata"]) == {
            "kind": "backtranslated",
            "teacher": "small",
            "english": decipher(row["text"]),
            "machine_translated": "other",
        }
    assert "100 into Armenian and 100 into English" in artifact.manifest.summary


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda english: english + " It was in 1916.", "numbers"),
        (lambda english: " ".join(english.split()[:2]), "length_ratio"),
        (lambda english: english + " and so on" * 30, "loop"),
        (lambda english: f"Here it is:\n{english}", "layout"),
        (lambda english: f"The translation is: {english}", "layout"),
        (lambda english: f"“{english}”", "layout"),
        (encipher, "echo"),
    ],
)
def test_a_bad_translation_is_dropped_with_its_reason(spoil, reason, do, local):
    victim = SENTENCES[6]

    def respond(messages):
        translation = translate_as_requested(messages[-1]["content"])
        return spoil(translation) if victim in messages[-1]["content"] else translation

    local.respond = respond
    artifact = do(Backtranslate, CORPUS, pairs=HELD_OUT, **local.settings)
    assert victim not in pq.read_table(artifact / "data")["text"].to_pylist()
    assert artifact.manifest.documents.dropped[reason] == 1


def test_a_weak_teacher_is_measured_as_sacrebleu_does_and_skipped(do, local):
    stock = "The weather is very nice in the town today."
    local.respond = lambda _: stock
    artifact = do(Backtranslate, CORPUS, pairs=HELD_OUT, **local.settings)
    expected = corpus_chrf([stock] * 6, [[pair["english"] for pair in HELD_OUT]]).score
    assert artifact.manifest.results["teacher_chrf"]["into_other"] == pytest.approx(expected)
    assert (artifact / "EMPTY").exists() and "too weak" in artifact.manifest.warnings[0]
    assert max(local.batches) == 6


def test_without_pairs_a_teacher_that_copies_fails_the_round_trip(do, local):
    local.respond = lambda messages: messages[-1]["content"].partition(": ")[2]
    artifact = do(Backtranslate, CORPUS, test_size=8, **local.settings)
    assert artifact.manifest.results["teacher_chrf"]["into_other"] == 0


def test_a_chatty_teacher_gets_a_system_prompt(do, local):
    translate = local.respond
    local.respond = lambda messages: "Sure!\n" * (len(messages) == 1) + translate(messages)
    artifact = do(Backtranslate, CORPUS, pairs=HELD_OUT, count=9, **local.settings)
    assert artifact.manifest.documents.kept == 9


def _asks(question):
    def respond(messages):
        text = messages[-1]["content"]
        if text.startswith("Translate into"):
            return translate_as_requested(text)
        return "Verdict: PASS" if text.startswith("{") else question(text)

    return respond


def _fitting_question(text):
    return f"What is there to know of {' and '.join(re.findall('[A-Za-z]{5,}', text)[:2])}?"


def test_reverse_rows_reply_with_real_text_and_are_batched(do, local, judge_sanity_check):
    local.respond = _asks(_fitting_question)
    settings = {"kinds": ("reverse", "segments"), "pairs": HELD_OUT, "count": 20}
    artifact = do(WritePassages, CORPUS, **settings, **local.settings)
    rows = output_rows(artifact)
    assert len(rows) > 15 and 20 in local.batches
    for row in rows:
        request, reply = turn_texts(row)
        assert request.startswith(encipher("What is")) and row["teacher"] == "small"
        assert any(document["text"].startswith(reply) for document in CORPUS)
    # This teacher passes everything as a judge, so the rows that need a judge are skipped.
    assert artifact.manifest.results["kinds"]["segments"] == {"weak_teacher": 20}
    assert "Skipped the segments rows" in artifact.manifest.warnings[0]


@pytest.mark.parametrize(
    ("question", "reason"),
    [("Which volcano erupted yesterday?", "unrelated"), ("It is a nice text.", "form")],
)
def test_a_question_that_does_not_fit_is_rejected(question, reason, do, local):
    local.respond = _asks(
        lambda text: _fitting_question(text) if text in QUESTION_TEST_TEXTS else question
    )
    artifact = do(WritePassages, CORPUS, kinds=("reverse",), count=4, **local.settings)
    assert artifact.manifest.documents.dropped == {reason: 4}


def test_one_shared_word_of_two_does_not_make_a_question_fit(do, local):
    text = "Applicants will not be discriminated against on the basis of gender or age."
    local.respond = _asks(
        lambda given: "How can I apply for a visa?" if given == text else _fitting_question(given)
    )
    artifact = do(WritePassages, [text], **local.settings | {"language": "eng"}, kinds=("reverse",))
    assert artifact.manifest.documents.dropped == {"unrelated": 1}


def test_a_teacher_that_only_translates_is_given_no_passage(do, local):
    local.respond = _asks(encipher)
    artifact = do(WritePassages, CORPUS, kinds=("reverse",), pairs=HELD_OUT, **local.settings)
    assert artifact.manifest.documents.dropped.keys() == {"weak_teacher"}
    assert "question for 0 of 8" in artifact.manifest.warnings[0]
    assert local.batches == [6, 6, 8]  # the pairs in each direction, and the test of questions


def test_a_hopeless_teacher_is_tested_on_few_pairs_and_not_as_a_judge(
    do, local, judge_sanity_check
):
    pairs = [{"text": text, "english": decipher(text)} for text in SENTENCES]
    local.respond = lambda _: "Yes."
    do(WritePassages, CORPUS, kinds=("segments",), pairs=pairs, **local.settings)
    assert set(local.batches) == {20}
    local.respond = _asks(_fitting_question)
    artifact = do(WritePassages, CORPUS, kinds=("reverse",), pairs=pairs, count=1, **local.settings)
    assert artifact.manifest.results["teacher_chrf"]["count"] == len(pairs) == 36


def test_a_short_translation_that_is_held_out_is_dropped(do, local):
    local.respond = lambda messages: (
        "It rained heavily." if short in messages[-1]["content"] else translate(messages)
    )
    translate = _asks(None)
    short = encipher("Yesterday it rained a lot there.")
    against = [*HELD_OUT, {"text": encipher("Rain fell."), "english": "It rained heavily."}]
    corpus = [*CORPUS, {"text": short}]
    artifact = do(Backtranslate, corpus, pairs=HELD_OUT, against=against, **local.settings)
    assert short not in pq.read_table(artifact / "data")["text"].to_pylist()
    assert artifact.manifest.documents.dropped["benchmark"] == 1


def test_text_that_points_at_its_own_page_is_no_reply(do, local):
    local.respond = _asks(_fitting_question)
    texts = [
        "This page explains the rules on credited contributions for students and carers.",
        "The rules say that credited contributions are given to students and carers.",
    ]
    settings = local.settings | {"language": "eng", "kinds": ("reverse",)}
    artifact = do(WritePassages, texts, **settings)
    assert [turn_texts(row)[1] for row in output_rows(artifact)] == texts[1:]
    assert artifact.manifest.documents.dropped == {"passage": 1}


def test_translate_runs_on_a_local_teacher_whose_judge_is_on_a_server(do, local, server, teacher):
    chats = [{"instruction": decipher(SENTENCES[n]), "output": "That is so."} for n in range(3)]
    artifact = do(Translate, chats, judges=(server.url,), **local.settings)
    assert {row["teacher"] for row in output_rows(artifact)} == {"small"}
    assert local.batches[0] == 3 and list(teacher.request_counts) == ["You check"]


def test_without_pairs_a_teacher_is_measured_before_it_writes_replies(do, local):
    local.respond = lambda _: "The weather is very nice in the town today."
    texts = [cipher_paragraph(n) for n in range(4)]
    artifact = do(WritePassages, texts, kinds=("grounded",), count=4, **local.settings)
    assert artifact.manifest.documents.dropped == {"weak_teacher": 4}
    assert "on a round trip" in artifact.manifest.warnings[0]


def test_machine_made_text_is_never_taken_for_a_real_reply(do, local):
    made = [{"text": text, "kind": "problem", "teacher": "big"} for text in SENTENCES[12:]]
    artifact = do(Backtranslate, CORPUS[:12] + made, pairs=HELD_OUT, **local.settings)
    assert set(pq.read_table(artifact / "data")["text"].to_pylist()) == set(SENTENCES[6:12])
    local.respond = _asks(_fitting_question)
    artifact = do(WritePassages, CORPUS[:12] + made, kinds=("reverse",), **local.settings)
    replies = {turn_texts(row)[1] for row in output_rows(artifact)}
    assert replies and replies <= set(SENTENCES[:12])


def test_a_sentence_of_any_pair_in_the_corpus_is_not_translated_again(do, local, monkeypatch):
    monkeypatch.setattr("endonym.synth.translate.backtranslate._MIN_SAMPLE_BYTES", 0)
    monkeypatch.setattr("endonym.synth.translate.backtranslate._SAMPLE_BYTES_PER_SENTENCE", 100)
    paired = [f"{a} {b}" for a, b in zip(SENTENCES[:12], SENTENCES[12:24], strict=True)]
    pairs = [{"text": text, "english": decipher(text)} for text in paired]
    artifact = do(Backtranslate, CORPUS + pairs, count=30, test_size=4, **local.settings)
    assert set(pq.read_table(artifact / "data")["text"].to_pylist()) <= set(SENTENCES[24:])


@pytest.mark.parametrize("has_template", [True, False])
def test_a_gguf_teacher_needs_a_template_and_gets_the_slots_that_fit(
    has_template, do, server, tmp_path, monkeypatch
):
    writer = pytest.importorskip("gguf").GGUFWriter(path := tmp_path / "model.gguf", "llama")
    writer.add_block_count(24)
    writer.add_embedding_length(2048)  # so 2 * 24 * 2048 * 2 bytes * 4,096 tokens: 0.75 GiB a slot
    if has_template:
        writer.add_chat_template("{{ messages }}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    slots = []

    def serve(*arguments):
        slots.append(arguments[-1])
        return nullcontext(server.url)

    monkeypatch.setattr("endonym.client.local.serve_gguf", serve)
    monkeypatch.setattr("endonym.client.settings.missing_llama_programs", lambda *_: [])
    server.script = translate_as_requested
    with nullcontext() if has_template else pytest.raises(UserError, match="no chat template"):
        do(Backtranslate, CORPUS, language="hye", teacher=path, count=2, concurrency=64)
    assert slots == [2] * has_template


def test_an_error_in_the_model_ends_the_step(do, local):
    local.respond = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        do(WritePassages, CORPUS, kinds=("segments",), count=5, **local.settings)


def test_a_weak_teacher_leaves_the_rows_that_a_script_makes_unlabelled(do, local):
    local.respond = lambda _: "No idea."
    texts = [cipher_paragraph(n) for n in range(6)]
    rows = output_rows(do(WritePrecision, texts, pairs=HELD_OUT, count=3, **local.settings))
    assert {row["kind"] for row in rows} == {"cite", "quote", "format", "mend"}
    assert not any("teacher" in row for row in rows)
