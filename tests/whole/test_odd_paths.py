"""Special characters in a folder's name do not affect the corpus steps."""

import json
import sys

import pytest
from kit import prose, write_jsonl

import endonym
from endonym import Boilerplate, Decontaminate, Dedup, Ingest, Redact, Split

NAMES = ["a[1]", "x*?", "key=1/scope=2", 'it\'s "so"', "%20 #{x}", "_ŵ中/.a", "s3:b", "a\\b"]


def corpus_steps(root):
    """Run the corpus steps below `root`, and return the bytes of every Parquet file they write."""
    footer = "this footer stands below every page of the whole site"
    rows = [f"{prose(n % 50)}\n\n{footer}" for n in range(60)]
    text = write_jsonl(root / "in" / "a.jsonl", rows).parent
    (tests := root / "tests.jsonl").write_text(json.dumps({"question": prose(3)}))
    for name, make in {
        "text": lambda: Ingest(corpus=text),
        "unique": lambda: Dedup(corpus=root / "text", memory=2**26),
        "bare": lambda: Boilerplate(corpus=root / "unique"),
        "masked": lambda: Redact(corpus=root / "bare"),
        "clean": lambda: Decontaminate(corpus=root / "masked", against=tests),
        "split": lambda: Split(corpus=root / "clean", test=0.2),
    }.items():
        endonym.run(make(), root / name)
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*.parquet")}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return corpus_steps(tmp_path_factory.mktemp("plain"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses such names")
@pytest.mark.parametrize("name", NAMES)
def test_a_folders_name_does_not_change_a_corpus(tmp_path, plain, name):
    (tmp_path / name).mkdir(parents=True)
    assert corpus_steps(tmp_path / name) == plain
