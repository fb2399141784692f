import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kit import kept, kept_texts

from endonym import Ingest, UserError


@pytest.fixture
def tables(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.csv").write_text("text,trwydded,pryd,dolen\nUn,CC-BY-NC-4.0,09/03/2024,\n")
    pq.write_table(pa.table({"text": ["Dau"], "license": ["MIT"]}), folder / "b.parquet")
    return folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["license=trwyded"]}, "--columns license=trwyded.*mean 'trwydded'"),
        ({"text_column": "txt"}, "--text-column txt.*mean 'text'"),
        ({"date_format": "%d/%m/%Y"}, "--date-format.*no document has a date"),
        ({"date_format": "%d.%m.%Y", "columns": ["date=pryd"]}, "fits none.*09/03/2024"),
        ({"unit": "line"}, "--unit applies to none"),
        ({"side": "english"}, "--side applies to none"),
        ({"ocr": "always"}, "--ocr applies to none"),
        ({"ocr_language": "cym"}, "--ocr-language applies to none"),
    ],
)
def test_an_option_that_applies_to_no_input_is_an_error(do, tables, options, message):
    with pytest.raises(UserError, match=message):
        do(Ingest, tables, **options)


def test_an_option_may_apply_to_only_some_files(do, tables):
    (tables / "c.txt").write_text("Tri\nPedwar")
    columns = ["license=trwydded", "date=pryd", "url=dolen"]
    corpus = do(Ingest, tables, columns=columns, unit="line", date_format="%d/%m/%Y", license="CC0")
    assert [(row["text"], row["license"], row["date"]) for row in kept(corpus)] == [
        ("Un", "CC-BY-NC-4.0", "2024-03-09"),
        ("Dau", "MIT", None),
        ("Tri", "CC0", None),
        ("Pedwar", "CC0", None),
    ]


def test_a_named_field_may_be_nested_or_a_list_of_licences(do):
    row = {"text": "Un", "terms": "MIT", "meta": {"terms": ["CC-BY-NC-4.0"]}}
    assert kept(do(Ingest, [row], columns=["license=meta.terms"]))[0]["license"] == "CC-BY-NC-4.0"


def test_markdown_paragraphs_keep_the_licence_and_lose_the_markup(do, tmp_path):
    (path := tmp_path / "a.md").write_text("---\nlicense: CC-BY-NC-4.0\n---\n**Un** dau\n\nTri\n")
    corpus = do(Ingest, path, unit="paragraph", license="CC0")
    assert kept_texts(corpus) == ["Un dau", "Tri"]
    assert {row["license"] for row in kept(corpus)} == {"CC-BY-NC-4.0"}


def test_spaces_around_a_language_or_licence_are_ignored(do):
    (row,) = kept(do(Ingest, [{"text": "Un", "lang": "cy ", "license": " "}], license="MIT"))
    assert (row["language"], row["license"]) == ("cym", "MIT")


def test_a_file_without_records_is_counted(do, tables):
    (tables / "blank.jsonl").write_text("\n")
    (tables / "header.csv").write_text("text\n")
    assert do(Ingest, tables).manifest.documents.dropped == {"empty": 2}
