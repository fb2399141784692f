"""A card says what a model was really trained on."""

import shutil

from kit import kept, prose, write_jsonl
from transformers import AutoTokenizer

from endonym import Decontaminate, Ingest, Merge, Rehearse, Sft, Train
from endonym.pipeline.folder import write_manifest
from endonym.pipeline.sources import find_source
from endonym.release.publish.card import build_card


def card_text(artifact):
    return build_card(find_source(str(artifact.path)), [], "title", None)


def data_rows(text):
    """Return the rows of a card's Data section, by source."""
    section = text.partition("## Data")[2].partition("\n## ")[0]
    lines = [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return {line[0]: line[1:] for line in lines if line[0] not in ("source", "---")}


def test_every_source_that_was_kept_is_listed_with_its_amount_and_licence(do, tiny):
    dropped = [{"text": prose(n), "source": f"a{n}", "license": "CC-BY-NC-4.0"} for n in range(6)]
    main = [{"text": prose(n, 9), "source": "news", "license": "CC-BY-SA-4.0"} for n in (7, 8, 9)]
    rows = [*dropped, *main, {"text": prose(10, 9), "source": "letters"}]
    corpus = do(Decontaminate, do(Ingest, rows), against=[row["text"] for row in dropped])
    encode = AutoTokenizer.from_pretrained(tiny["tokenizer"].path).encode
    sizes = [len(encode(row["text"])) + 1 for row in kept(corpus)]
    model = do(Train, corpus, epochs=2, **tiny | {"context": sum(sizes)})
    assert data_rows(text := card_text(model)) == {
        "news": ["CC-BY-SA-4.0", "3 documents", str(2 * sum(sizes[:3])), ""],
        "letters": ["not stated", "1 document", str(2 * sizes[3]), ""],
    }
    assert "NC" not in text and "made from them: CC-BY-SA-4.0" in text
    listed = {
        "news": ["CC-BY-SA-4.0", "3 documents", ""],
        "letters": ["not stated", "1 document", ""],
    }
    assert data_rows(card_text(corpus)) == listed

    recorded = model.manifest.results.pop("data")  # The first release did not record it.
    write_manifest(model.manifest, model.path)
    assert data_rows(card_text(model)) == listed
    shutil.rmtree(corpus.path)
    assert "deleted or moved" in card_text(model) and "CC-BY-SA-4.0" in card_text(model)
    model.manifest.results["data"] = recorded
    write_manifest(model.manifest, model.path)
    assert data_rows(card_text(model)) == data_rows(text)


def test_replay_and_machine_made_rows_are_listed_through_a_merge(do, roomy, tmp_path):
    rehearsed = do(Rehearse, roomy, count=3, max_tokens=6, workers=1)
    about = {"kind": "grounded", "source": "wiki", "license": "MIT", "teacher": "big/teacher"}
    chats = [about | {"instruction": f"Q{n}", "output": "Helo."} for n in range(3)]
    chats += [{"instruction": "Q", "output": prose(1, 300), "source": "long", "license": "GPL"}]
    chats = write_jsonl(tmp_path / "chats.jsonl", chats)
    tuned = do(Sft, chats, base=roomy, replay=rehearsed / "text", epochs=2, rank=2, workers=1)
    rows = data_rows(text := card_text(do(Merge, tuned, check="never")))
    assert rows.keys() == {"text", "wiki", "roomy"} and "GPL" not in text
    replies = 2 * tuned.manifest.results["reply_tokens"]
    assert rows["wiki"] == ["MIT", "3 conversations", str(replies), "machine-made by big/teacher"]
    assert rows["roomy"][2:] == ["256", "machine-made by roomy"]
    assert rows["text"][2] == f"{roomy.manifest.results['tokens']:,}"
