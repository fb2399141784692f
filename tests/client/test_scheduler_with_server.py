"""Concurrency, retries, the budget and API keys, tested by running `eval` against a server."""

import re
import threading
import time
from collections import Counter

import pytest
from kit import command, items, only_task, values, write_jsonl
from scripted import ScriptedServer

import endonym
from endonym import Eval, UserError

KEY = "sk-made-up-0123456789"


@pytest.fixture
def echo_task(tmp_path):
    return write_jsonl(
        tmp_path / "echo.jsonl", [{"prompt": f"w{n}", "answer": f"w{n}"} for n in range(20)]
    )


@pytest.fixture
def evaluate(server, echo_task, tmp_path):
    return lambda **options: endonym.run(
        Eval(model=server.url, task=echo_task, **options), tmp_path / "out"
    )


def test_out_of_order_replies_stay_with_their_items_and_concurrency_is_bounded(server, evaluate):
    busy, in_flight_counts, lock = Counter(), [], threading.Lock()

    def script(text):
        with lock:
            busy["now"] += 1
            in_flight_counts.append(busy["now"])
        time.sleep(0.02 * (1 + int(text[1:]) * 7 % 4))
        with lock:
            busy["now"] -= 1
        return text

    server.script = script
    assert [item["reply"] for item in items(evaluate(concurrency=4))] == [
        f"w{n}" for n in range(20)
    ]
    assert max(in_flight_counts) == 4


def test_rate_limits_and_server_errors_are_retried(server, evaluate):
    tries = Counter()

    def script(text):
        tries[text] += 1
        return [429, 503, text][tries[text] - 1]

    server.script = script
    assert values(only_task(evaluate())) == {"exact": 1}


def test_a_failed_request_leaves_the_step_unfinished_and_only_it_is_sent_again(
    server, evaluate, tmp_path
):
    server.script = lambda text: 500 if text == "w7" else text
    with pytest.raises(UserError, match="1 of 20 requests have no reply"):
        evaluate()
    assert not (tmp_path / "out/scores.json").exists()
    server.script, server.requests = lambda text: text, []
    assert values(only_task(evaluate())) == {"exact": 1}
    assert len(server.requests) == 1


def test_the_step_stops_early_if_the_server_always_fails(server, evaluate):
    server.script = lambda text: 400
    with pytest.raises(UserError, match="20 of 20"):
        evaluate(concurrency=1)
    assert len(server.requests) == 2  # the first prompt, and a harmless one
    server.script, server.requests = lambda text: 500, []
    with pytest.raises(UserError, match="20 of 20"):
        evaluate(concurrency=1)
    assert len(server.requests) == 8 * 3


def test_cached_replies_survive_a_change_of_settings(server, evaluate):
    evaluate(limit=12)
    assert len(items(evaluate())) == 20
    assert len(server.requests) == 20


def test_the_budget_is_never_exceeded_and_a_larger_one_resumes(server, evaluate):
    priced = {"price": (1e4, 2e4), "max_tokens": 5}  # so that a reply costs 0.2
    with pytest.raises(UserError, match="budget of 3"):
        evaluate(budget=3, **priced)
    assert 0 < len(server.requests) * 0.2 <= 3
    usage = evaluate(budget=10, **priced).manifest.results["usage"]
    assert (len(server.requests), usage["requests"], usage["cost"]) == (20, 20, pytest.approx(4))


def test_other_weights_behind_the_same_name_are_scored_again(server, evaluate):
    server.models = [{"id": "model.gguf", "owned_by": "llamacpp"}]
    assert not evaluate().skipped and evaluate().skipped
    server.script = lambda text: "something else"
    assert values(only_task(evaluate())) == {"exact": 0}


def test_several_models_need_a_name(server, evaluate, do, echo_task):
    server.models = [{"id": "small"}, {"id": "large"}]
    with pytest.raises(UserError, match=r"#NAME\. Choose from: small, large"):
        evaluate()
    do(Eval, f"{server.url}#large", task=echo_task)
    assert server.requests[0]["model"] == "large"


def test_a_key_goes_only_to_its_own_server_and_is_never_written(
    server, evaluate, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-another-host")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-another-host")
    # Both errors quote the key. The 400 is cached as a refusal, and the 404 stops the step.
    server.script = lambda text: {"w3": 400, "w7": 404}.get(text, text)
    with ScriptedServer() as judge:
        with pytest.raises(UserError, match=r"Bearer \[key\]"):
            evaluate(key_variable="MINE", judge=judge.url)
        server.script = lambda text: text
        evaluate(key_variable="MINE", judge=judge.url)
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert judge.headers and "authorization" not in str(judge.headers).lower()
    assert not re.search("(?i)another-host|stainless", str(server.headers + judge.headers))
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(written) > 3 and not any(KEY.encode() in content for content in written)


@pytest.mark.parametrize(
    "form", ["{url}?key={key}", "http://me:{key}@127.0.0.1:1", "{url} --key-variable {key}"]
)
def test_a_key_in_the_wrong_place_is_refused_without_being_repeated(
    form, server, echo_task, tmp_path
):
    arguments = form.format(url=server.url, key=KEY).split()
    process = command("eval", *arguments, "--task", echo_task, "--out", tmp_path / "out")
    assert (
        process.returncode
        and "key" in process.stderr
        and KEY not in process.stderr + process.stdout
    )
    assert not server.headers
