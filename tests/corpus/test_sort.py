"""`sort` divides mixed files into kinds, record by record."""

import json
from pathlib import Path

import pyarrow as pa
from kit import kept, kept_texts, prose, rejected
from samples import SCOTS

from endonym import Gate, Redact, Sort
from endonym.data.benchmark_items import read_rows
from endonym.data.origins import read_origins
from endonym.pipeline.sources import find_source

WELSH = "Mae'r llyfrgell ar agor bob dydd, ac mae croeso i bawb ddod i ddarllen gyda'u plant."
ENGLISH = "The library is open every day, and everyone is welcome to come and read with children."
FRENCH = "La bibliothèque est ouverte tous les jours, et tout le monde peut venir lire ici."


def lines(sentence, count):
    return "\n".join(f"{n}. {sentence}" for n in range(count))


def chat(reply, **fields):
    turns = [{"role": "user", "content": "Pryd?"}, {"role": "assistant", "content": reply}]
    return {"messages": turns, **fields}


PAIR = {"text": "Mae hi'n bwrw glaw heddiw.", "english": "It is raining today."}
MIXED = [
    {"id": "ours", "text": WELSH, "messages": 3},
    {"id": "theirs", "text": ENGLISH},
    {"id": "third", "text": FRENCH},
    {"id": "pair", **PAIR},
    {"id": "word", "text": "glaw", "english": "rain", "pair_unit": "word"},
    {"id": "documents", "text": lines(WELSH, 6), "english": lines(ENGLISH, 6)},
    {"id": "bilingual", "text": f"{lines(WELSH, 3)}\n{lines(ENGLISH, 3)}"},
    chat(WELSH, id="chat"),
    chat(FRENCH, id="foreign chat", language="French"),
    {"id": "broken", "messages": [{"role": "robot", "content": "?"}]},
]


def by_id(corpus):
    return {row["id"]: row["text"] for row in kept(corpus)}


def test_each_record_of_one_file_goes_to_its_kind(do):
    out = do(Sort, MIXED, language="Welsh")
    assert by_id(out / "text") == {
        "ours": WELSH,
        "third": FRENCH,
        "documents": lines(WELSH, 6),
        "bilingual": lines(WELSH, 3),
    }
    assert by_id(out / "documents").keys() == {"documents", "bilingual"}
    assert by_id(out / "other") == {
        "theirs": ENGLISH,
        "documents": lines(ENGLISH, 6),
        "bilingual": lines(ENGLISH, 3),
    }
    assert [[*by_id(out / part)] for part in ("pairs", "words", "conversations")] == [
        ["pair"],
        ["word"],
        ["chat"],
    ]
    assert not any("english" in row["metadata"] for row in kept(out / "text"))
    reasons = sorted(row["reason"] for row in rejected(out).values())
    assert reasons == ["invalid_conversation", "language"]


def test_a_pair_of_long_documents_is_divided_before_it_is_cut(do):
    rows = [{"text": lines(WELSH, 30), "english": lines(ENGLISH, 30)}, {"text": lines(WELSH, 20)}]
    out = do(Sort, rows, language="cym", max_chars=500)
    for part, sentence, count in (("text", WELSH, 50), ("other", ENGLISH, 30)):
        chunks = kept_texts(out / part)
        assert "".join(chunks).count(sentence) == count and max(map(len, chunks)) <= 500


def test_a_kind_that_is_not_listed_is_rejected_with_a_warning_and_a_missing_one_is_empty(do):
    out = do(Sort, MIXED[:4], language="cym", kinds=["text", "words"])
    assert kept_texts(out / "text") == [WELSH, ENGLISH, FRENCH]
    assert rejected(out)["pair"]["reason"] == "unlisted_kind"
    assert any("has pairs" in warning for warning in out.manifest.warnings)
    assert find_source(str(out / "words")).is_empty


def test_only_what_people_wrote_counts_as_text_and_it_keeps_the_hash_of_its_pair(do):
    machine = {"text": WELSH, "english": ENGLISH, "machine_translated": "text"}
    out = do(Sort, [PAIR, machine], language="cym", pairs_as_text=True)
    assert kept_texts(out / "text") == [PAIR["text"]]
    text, pairs = (read_origins(pa.Table.from_pylist(kept(out / p))) for p in ("text", "pairs"))
    assert text.document[0] == pairs.document[0] != pairs.document[1]


def test_conversations_stay_whole_and_can_be_gated_and_masked(do):
    rows = [chat(f"{lines(WELSH, 9)} siop@example.com"), chat(WELSH, license="CC-BY-NC-4.0")]
    out = do(Sort, rows, language="cym", max_chars=100)
    masked = do(Redact, do(Gate, out / "conversations"))
    ((_, row),) = read_rows(find_source(str(masked.path)))
    assert row["messages"] == chat(f"{lines(WELSH, 9)} [email]")["messages"]
    assert "example.com" not in json.dumps(row)


def test_a_language_with_no_known_script_is_not_taken_for_english(do):
    ours = [prose(0), f"{prose(1)}\n{prose(2)}", WELSH, "Բոլոր մարդիկ ծնվում են ազատ ու հավասար։"]
    out = do(Sort, [*ours, ENGLISH], language="qaa")
    assert kept_texts(out / "text") == ours
    assert kept_texts(out / "other") == [ENGLISH]


def test_a_relative_of_english_with_no_known_script_is_not_taken_for_english(do):
    udhr = json.loads(Path(__file__).with_name("udhr.json").read_text("utf-8"))
    ours = [*udhr["pcm"], *SCOTS]
    english = [*udhr["eng"], f"{lines(ENGLISH, 12)}\n{WELSH}"]  # a page with a Welsh footer
    out = do(Sort, [*ours, *english], language="qaa")
    assert kept_texts(out / "text") == ours
    assert kept_texts(out / "other") == english
    assert "identified as English" in out.manifest.warnings[0]
