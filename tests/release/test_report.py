"""The HTML report: what it finds, compares, escapes and masks."""

import shutil
from html.parser import HTMLParser

import pytest
from kit import prose, write_jsonl

from endonym import Audit, Dedup, Eval, Gate, Ingest, Remove, Report, Train, UserError, run
from endonym.pipeline.folder import write_manifest
from endonym.pipeline.manifest import Example

ATTACK = "<script>alert(1)</script> =SUM(A1) {{ 7 * 7 }} $x^$"


class Page(HTMLParser):
    """The tags, links and text of a report."""

    def __init__(self, report):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((report / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_documents_and_names_are_escaped(do, tiny, tmp_path):
    rows = [{"id": ATTACK, "text": ATTACK, "source": ATTACK}] * 3 + [{"text": prose(1)}]
    held_out = tuple(
        write_jsonl(tmp_path / f"<img src={n}> $x^$.jsonl", [prose(n)]) for n in (1, 2)
    )
    model = do(Train, do(Dedup, rows), tokens=128, validation=held_out, **tiny)
    page = Page(do(Report, model, title=ATTACK))
    assert not {"script", "img"} & set(page.tags)
    assert page.text.count(ATTACK) >= 5
    assert page.tags.count("svg") == 2
    assert all(link.startswith("#") for link in page.links)


def test_it_follows_ancestors_after_a_move_and_redraws_when_they_change(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [prose(1), prose(1), " "])
    run(Dedup(corpus=run(Ingest(corpus=source), tmp_path / "a/text")), tmp_path / "a/unique")
    work = shutil.move(tmp_path / "a", tmp_path / "b")
    for path in (work, work / "unique"):
        text = Page(run(Report(artifacts=path), work / "report")).text
        assert "1 dropped as empty" in text
        assert "1 dropped as exact duplicate" in text
        assert run(Report(artifacts=path), work / "report").skipped

    run(Dedup(corpus=work / "text", threshold=0.9), work / "unique")
    assert not run(Report(artifacts=work / "unique"), work / "report").skipped
    run(Ingest(corpus=write_jsonl(source, ["other"])), work / "text")
    stale = run(Report(artifacts=work / "unique"), work / "report")
    assert stale.manifest.warnings == ["unique was made from an earlier text. Run it again."]


def test_only_scores_on_the_same_text_are_compared(do, model, tiny, text, held_out):
    untrained = do(Train, text, tokens=64, **tiny)
    scores = (
        do(Eval, untrained, task=held_out),
        do(Eval, model, task=held_out),
        do(Eval, model, task=held_out, max_bytes=500),
    )
    before, after = (e.manifest.results["tasks"]["held.jsonl"]["bits_per_byte"] for e in scores[:2])
    rows = do(Report, scores).manifest.tables[0].rows
    assert rows[0] == ["held.jsonl", "model", before, after, f"{after / before - 1:+.1%}"]
    assert len(rows) == 2  # the other is the model's own validation


def shared_text(do, corpus):
    """Return the text of a corpus's report and of its datasheet."""
    datasheet = (do(Audit, corpus) / "datasheet.md").read_text("utf-8").replace("\\", "")
    return Page(do(Report, corpus)).text, datasheet


@pytest.mark.parametrize(
    ("kind", "settings"), [(Gate, {}), (Remove, {"url": "https://www.asked.example/"})]
)
def test_text_that_is_withdrawn_is_not_quoted_from_an_earlier_step(do, kind, settings):
    private = {"id": "diary", "text": "my secret", "license": "CC-BY-NC-4.0"}
    private |= {"url": "https://asked.example/me", "source": "asked.example"}
    rows = [private, private, {"text": "a fine day"}, {"text": "another"}]
    later = do(Dedup, do(kind, do(Dedup, rows), **settings), against=["a fine day"])
    for text in shared_text(do, later):
        assert "secret" not in text and "diary" not in text
        assert kind is Gate or "asked.example" not in text
        assert text.count("1 dropped as exact duplicate") == 2 and "a fine day" in text


def test_a_manifest_with_unmasked_text_is_masked_in_the_report_and_the_datasheet(do):
    corpus = do(Dedup, ["a", "a"])
    manifest, cut = corpus.manifest, ("word " * 40)[:185] + "ani.petrosyan@e"
    example = Example(id="sita@example.org", evidence={"text": cut, "kept": "9841234567"})
    manifest.documents.examples["exact_duplicate"] = [example]
    manifest.warnings = ["/home/sian/My Notes/a.jsonl has 1,234,567 rows of 2024-01-02."]
    manifest.settings |= {"endpoint": "http://gpu.example.edu/v1", "tokens": 123456789}
    write_manifest(manifest, corpus.path)
    report, datasheet = shared_text(do, corpus)
    assert "a.jsonl has 1,234,567 rows of 2024-01-02." in report
    for text in (report, datasheet):
        assert "word word" in text and "123456789" in text
        for private in ("petrosyan", "sita", "9841234567", "sian", "Notes", "example.edu"):
            assert private not in text


def test_plain_files_are_refused(do):
    with pytest.raises(UserError, match="--out folder"):
        do(Report, ["a"])


def test_blocklist_entries_that_matched_nothing_are_not_quoted(do, tmp_path):
    (blocklist := tmp_path / "blocklist.txt").write_text("asked.example\nunmatched.example\n")
    rows = [{"text": "one", "url": "https://asked.example/a"}, {"text": "two"}]
    corpus = do(Remove, rows, lists=blocklist)
    assert "unmatched.example" in " ".join(corpus.manifest.warnings)
    assert not any("unmatched.example" in text for text in shared_text(do, corpus))
