import re
import threading
import time
from collections import Counter

import pytest
from kit import command, items, only_task, values, write_jsonl
from scripted import Scripted

import endonym
from endonym import Eval, UserError

KEY = "sk-made-up-0123456789"


@pytest.fixture
def echoes(tmp_path):
    return write_jsonl(
        tmp_path / "echo.jsonl", [{"prompt": f"w{n}", "answer": f"w{n}"} for n in range(20)]
    )


@pytest.fixture
def ask(server, echoes, tmp_path):
    return lambda **more: endonym.run(Eval(model=server.url, task=echoes, **more), tmp_path / "out")


def test_e13_replies_out_of_order_stay_with_their_items_and_concurrency_is_bounded(server, ask):
    busy, most, lock = Counter(), [], threading.Lock()

    def script(said):
        with lock:
            busy["now"] += 1
            most.append(busy["now"])
        time.sleep(0.02 * (1 + int(said[1:]) * 7 % 4))
        with lock:
            busy["now"] -= 1
        return said

    server.script = script
    assert [item["reply"] for item in items(ask(concurrency=4))] == [f"w{n}" for n in range(20)]
    assert max(most) == 4


def test_rate_limits_and_server_errors_are_tried_again(server, ask):
    tries = Counter()
    server.script = lambda said: (tries.update([said]), [429, 503, said][tries[said] - 1])[1]
    assert values(only_task(ask())) == {"exact": 1}


def test_e7_a_failed_item_is_unfinished_and_only_it_is_asked_again(server, ask, tmp_path):
    server.script = lambda said: 500 if said == "w7" else said
    with pytest.raises(UserError, match="1 of 20 requests have no reply"):
        ask()
    assert not (tmp_path / "out/scores.json").exists()
    server.script, server.requests = lambda said: said, []
    assert values(only_task(ask())) == {"exact": 1}
    assert len(server.requests) == 1


def test_a_server_that_always_fails_is_soon_given_up(server, ask):
    server.script = lambda said: 400
    with pytest.raises(UserError, match="20 of 20"):
        ask(concurrency=1)
    assert len(server.requests) == 2  # the first prompt, and a harmless one
    server.script, server.requests = lambda said: 500, []
    with pytest.raises(UserError, match="20 of 20"):
        ask(concurrency=1)
    assert len(server.requests) == 8 * 3


def test_replies_outlive_a_change_of_settings(server, ask):
    ask(limit=12)
    assert len(items(ask())) == 20
    assert len(server.requests) == 20


def test_a_budget_is_never_passed_and_a_larger_one_goes_on(server, ask):
    priced = {"price": (1e4, 2e4), "max_tokens": 5}  # so that a reply costs 0.2
    with pytest.raises(UserError, match="budget of 3"):
        ask(budget=3, **priced)
    assert 0 < len(server.requests) * 0.2 <= 3
    usage = ask(budget=10, **priced).manifest.results["usage"]
    assert (len(server.requests), usage["requests"], usage["cost"]) == (20, 20, pytest.approx(4))


def test_other_weights_behind_the_same_name_are_scored_again(server, ask):
    server.models = [{"id": "model.gguf", "owned_by": "llamacpp"}]
    assert not ask().skipped and ask().skipped
    server.script = lambda said: "something else"
    assert values(only_task(ask())) == {"exact": 0}


def test_several_models_need_a_name(server, ask, do, echoes):
    server.models = [{"id": "small"}, {"id": "large"}]
    with pytest.raises(UserError, match=r"#NAME\. Choose from: small, large"):
        ask()
    do(Eval, f"{server.url}#large", task=echoes)
    assert server.requests[0]["model"] == "large"


def test_a_key_goes_only_to_its_own_server_and_is_never_written(server, ask, tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-host")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-another-host")
    server.script = lambda said: 400 if said == "w3" else said
    with Scripted() as judge:
        with pytest.raises(UserError, match=r"Bearer \[key\]"):
            ask(key_variable="MINE", judge=judge.url)
        server.script = lambda said: said
        ask(key_variable="MINE", judge=judge.url)
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert judge.headers and "authorization" not in str(judge.headers).lower()
    assert not re.search("(?i)another-host|stainless", str(server.headers + judge.headers))
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(written) > 3 and not any(KEY.encode() in content for content in written)


@pytest.mark.parametrize(
    "form", ["{url}?key={key}", "http://me:{key}@127.0.0.1:1", "{url} --key-variable {key}"]
)
def test_a_key_in_the_wrong_place_is_refused_without_being_repeated(form, server, echoes, tmp_path):
    arguments = form.format(url=server.url, key=KEY).split()
    done = command("eval", *arguments, "--task", echoes, "--out", tmp_path / "out")
    assert done.returncode and "key" in done.stderr and KEY not in done.stderr + done.stdout
    assert not server.headers
