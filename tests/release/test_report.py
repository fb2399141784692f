import shutil
from html.parser import HTMLParser

import pytest
from kit import prose, write_jsonl

from endonym import Dedup, Eval, Ingest, Report, Train, UserError, run

ATTACK = "<script>alert(1)</script> =SUM(A1) {{ 7 * 7 }} $x^$"


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed((report / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_e12_documents_and_names_stay_text(do, tiny, tmp_path):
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
    for given in (work, work / "unique"):
        text = Page(run(Report(artifacts=given), work / "report")).text
        assert "1 dropped as empty" in text
        assert "1 dropped as exact duplicate" in text
        assert run(Report(artifacts=given), work / "report").skipped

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


def test_plain_files_are_refused(do):
    with pytest.raises(UserError, match="--out folder"):
        do(Report, ["a"])
