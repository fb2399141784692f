"""`mix`: filtering the joined rows, and reporting their makeup."""

import re
from collections import Counter

import pytest
from cipher import CIPHER_CORPUS, cipher_paragraph, output_rows, rejection_reasons, turn_texts
from kit import SHARED, needs_shared, write_jsonl

from endonym import MixRows, UserError, WritePrecision


def chat(reply, request="?", **options):
    return {"instruction": request, "output": reply, **options}


def test_a_mix_is_filtered_as_a_whole_and_its_makeup_is_reported(do, tmp_path):
    artifact = do(WritePrecision, CIPHER_CORPUS, language="hye", kinds=("mend",), count=6)
    first = output_rows(artifact)[0]
    call = {"role": "assistant", "tool_calls": [{"name": "nowhere", "arguments": {}}]}
    rows = [
        {"id": "copy", "messages": first["messages"]},
        chat("This reply is in English from start to end.", "a", id="english"),
        chat("This reply is in English from start to end.", "b", id="replay", language="en"),
        chat(cipher_paragraph(99), "c", id="test"),
        chat(cipher_paragraph(98), "2+2", id="plus"),
        chat(cipher_paragraph(98), "2-2", id="minus"),
        chat(" ", "e", id="blank"),
        {"id": "call", "messages": [{"role": "user", "content": "d"}, call]},
        {
            "id": "sum",
            "question": cipher_paragraph(97, 1),
            "solution": cipher_paragraph(96, 1),
            "answer": "4",
        },
    ]
    custom = write_jsonl(tmp_path / "own.jsonl", rows)
    mixed = do(
        MixRows, (artifact, custom), language="hye", against=[cipher_paragraph(99)], ngram=20
    )
    assert {
        name.partition("/")[2]: reason for name, reason in rejection_reasons(mixed).items()
    } == {
        "copy": "duplicate",
        "english": "language",
        "test": "benchmark",
        "blank": "empty",
        "call": "call",
    }
    by_language = next(table for table in mixed.manifest.tables if table.title == "By language")
    assert [row[:2] for row in by_language.rows] == [["hye", 9], ["eng", 1]]
    assert turn_texts(output_rows(mixed)[-1])[1].endswith("\n4")


@needs_shared
def test_english_is_not_accepted_as_scots(do):
    def articles(code):
        page = (SHARED / f"raw/html/udhr/{code}.html").read_text("utf-8")
        return [text for text in re.findall(r"(?s)<p>(.*?)</p>", page) if len(text) > 80]

    rows = [
        chat(text, f"{code} {n}", source=code)
        for code in ("sco", "eng")
        for n, text in enumerate(articles(code))
    ]
    with pytest.raises(UserError, match="English would pass for Scots"):
        do(MixRows, rows, language="sco")
    mixed = do(MixRows, rows, language="sco", reference=SHARED / "corpus/sco/firefox-ui.jsonl.gz")
    counts = Counter(row["source"] for row in output_rows(mixed))
    assert counts["eng"] == 0 and counts["sco"] > 0.85 * len(articles("sco"))


def test_a_mix_of_no_rows_is_refused(do, tmp_path):
    with pytest.raises(UserError, match="no rows to mix"):
        do(MixRows, write_jsonl(tmp_path / "none.jsonl", []), language="hye")


def test_a_mix_keeps_where_each_row_came_from(do):
    texts = [*CIPHER_CORPUS[:2], {"text": cipher_paragraph(7), "source": "llyfr", "id": "seven"}]
    written = do(WritePrecision, texts, language="hye", kinds=("cite",))
    rows = output_rows(do(MixRows, written, language="hye", license="MIT"))
    assert {(row["source"], row["license"]) for row in rows} == {
        ("papur", "CC0-1.0"),
        ("llyfr", "MIT"),
    }
    assert [row["document"] for row in rows if row["source"] == "llyfr"] == ["seven"]
