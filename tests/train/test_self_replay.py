"""What a model writes for replay is kept only if it does not loop."""

from kit import prose

from endonym import Rehearse
from endonym.data.conversations import Reply
from endonym.data.jsonl_io import read_json_lines
from endonym.model.inference.generate import TextGenerator


def test_a_reply_that_loops_with_small_changes_is_rejected(do, roomy, monkeypatch):
    varied = " ".join(f"The river {n} is a very long river in the north." for n in range(8))
    replies = [Reply(varied), Reply(prose(1, 40))]
    monkeypatch.setattr(TextGenerator, "generate_replies", lambda *_: replies)
    rehearsed = do(Rehearse, roomy, count=2, workers=1)
    assert [(r["id"], r["reason"]) for r in read_json_lines(rehearsed / "rejected.jsonl")] == [
        ("0", "loop")
    ]
