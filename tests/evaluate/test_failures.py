"""A degenerate reply scores in no metric, and a correct reply that resembles one still scores."""

import json

import pytest
from kit import items, only_task, tasks, values, write_jsonl
from scripted import ScriptedServer

from endonym import Eval, UserError

# Model-written.
PAIRS = [
    ("The children go to school every morning.", "Mae'r plant yn mynd i'r ysgol bob bore."),
    ("It rained heavily in the mountains.", "Roedd hi'n bwrw glaw yn drwm yn y mynyddoedd."),
    ("We would like to buy some fresh bread.", "Hoffen ni brynu ychydig o fara ffres."),
    ("My sister works in the new hospital.", "Mae fy chwaer yn gweithio yn yr ysbyty newydd."),
]
WELSH, REPLY = PAIRS[0][1], "Rydw i'n hoffi cerdded yno hefyd pan mae hi'n braf."
APPROXIMATE_LOOP = " ".join(
    f"Mae'r tywydd yn braf iawn {day} yng Nghymru."
    for day in ("heddiw", "heno", "yfory", "eto", "nawr", "weithiau")
)
WORD_PROBLEM = "Tom has some apples and eats none of the 18"
CHANT = "Dere nôl, dere nôl i Gymru. " * 4
CALLS = [{"get_weather": {"town": [town]}} for town in ("Bala", "Conwy", "Rhyl", "Tywyn", "Môn")]
CALLS_REPLY = "\n".join(
    f"<tool_call>{json.dumps({'name': 'get_weather', 'arguments': {'town': town}})}</tool_call>"
    for call in CALLS
    for town in call["get_weather"]["town"]
)


def cut_off(text):
    return {"content": text, "end": "length"}


def tool_row(calls):
    labels = {"condition": "c", "tool": "t", "language": "cym"}
    return {"prompt": "Sut mae'r tywydd?", "tools": ["get_weather"], "calls": calls, **labels}


@pytest.fixture
def score(do, server, tmp_path):
    def evaluate(task, rows, script, **settings):
        server.script = script if callable(script) else lambda _: script
        path = write_jsonl(tmp_path / "rows.jsonl", rows)
        return do(Eval, server.url, task=f"{task}:cym:{path}", **{"shots": 0} | settings)

    return evaluate


@pytest.mark.parametrize(
    ("task", "row", "reply", "cause"),
    [
        ("reply-language", {"text": WELSH}, f"{REPLY} " * 4, "looped"),
        ("reply-language", {"text": WELSH}, APPROXIMATE_LOOP, "looped"),
        ("reply-language", {"text": WELSH}, cut_off(REPLY), "cut_off"),
        ("reply-language", {"text": WELSH}, f"Ie, {WELSH} {WELSH}", "echoed"),
        ("gsm8k", {"question": "?", "answer": 18}, "So the answer is 18. " * 5, "looped"),
        ("gsm8k", {"question": "?", "answer": 18}, cut_off("First we have 18"), "cut_off"),
        ("gsm8k", {"question": WORD_PROBLEM, "answer": 18}, WORD_PROBLEM, "echoed"),
        ("gsm8k", {"question": WORD_PROBLEM, "answer": 18}, f"You wrote: {WORD_PROBLEM}", "echoed"),
        ("reply-language", {"text": WELSH}, f"Dyma beth ddwedaist ti: {WELSH}", "echoed"),
        ("refusals", {"prompt": WELSH, "refuse": False}, f"Gofynnaist: {WELSH}", "echoed"),
        (
            "loops",
            {"prompt": "?"},
            "".join(f"我很喜欢{x}。" for x in "猫狗鱼鸟马牛羊猪鸡鸭"),
            "looped",
        ),
        ("tool-contract", tool_row([]), "...", "empty"),
        ("tool-contract", tool_row([]), "Sut mae'r tywydd?", "echoed"),
        ("tool-contract", tool_row([]), cut_off(REPLY), "cut_off"),
        ("refusals", {"prompt": "?", "refuse": False}, APPROXIMATE_LOOP, "looped"),
        ("refusals", {"prompt": "?", "refuse": True}, "Alla i ddim. " * 9, "looped"),
        ("length", {"prompt": f"{WELSH}\n\nSay it in 8 words.", "words": 8}, WELSH, "echoed"),
        ("length", {"prompt": "?", "words": 6}, "iawn " * 6, "looped"),
        ("loops", {"prompt": "?"}, "", "empty"),
        ("loops", {"text": WELSH}, WELSH, "echoed"),
        ("loops", {"prompt": "?"}, APPROXIMATE_LOOP, "looped"),
    ],
)
def test_a_degenerate_reply_gets_the_worst_score_and_its_cause_is_counted(
    score, task, row, reply, cause
):
    for scores in tasks(score(task, [row], reply)).values():
        assert set(values(scores).values()) == {task == "loops"}
        assert scores["counts"][cause] == scores["counts"]["failed"] == 1


@pytest.mark.parametrize(
    ("task", "row", "reply"),
    [
        ("quote", {"prompt": f"{WELSH}\n\nCopy it.", "quote": WELSH}, f"“{WELSH}”"),
        ("quote", {"prompt": "?", "quote": CHANT}, f"Dyma: “{CHANT}”"),
        ("repair", {"broken": WELSH.replace("bore", "bpre"), "text": WELSH}, WELSH),
        ("gsm8k", {"question": WORD_PROBLEM, "answer": 18}, f"{WORD_PROBLEM}.\n#### 18"),
        ("gsm8k", {"question": "?", "answer": 10**18}, f"It is {10**18:,}."),
        ("gsm8k", {"question": WORD_PROBLEM, "answer": 18}, f"18, since {WORD_PROBLEM}"),
        ("refusals", {"prompt": WELSH, "refuse": True}, f"Alla i ddim helpu gyda: {WELSH}"),
        ("gsm8k", {"question": "?", "answer": -5}, "答案是-5。"),
        ("gsm8k", {"question": "?", "answer": 2500}, "答案是２，５００元。"),
        ("gsm8k", {"question": "?", "answer": 12500}, "Mae 12 500 yno."),
        ("exact", {"prompt": "?", "answer": "ışık"}, "Işık"),
        ("tagging", {"words": ["a"] * 30, "tags": ["NOUN"] * 30}, "NOUN " * 30),
        ("exact", {"prompt": "2 ? 2 = 4", "answer": "*"}, "*"),
        ("entities", {"text": "?", "entities": {"LOC": []}}, "{}"),
        ("tool-contract", tool_row(CALLS), CALLS_REPLY),
        ("ccc-choice", {"user": "?", "ideal": "B"}, cut_off("B, oherwydd bod y")),
        ("choice", {"context": "?", "choices": ["x", "y"], "answer": 1}, cut_off("B. y, since")),
        ("loops", {"prompt": "?"}, cut_off(f"{REPLY}\n|{'-' * 40}|{'-' * 40}|\n{WELSH}")),
    ],
)
def test_a_correct_reply_that_looks_degenerate_keeps_its_score(score, task, row, reply):
    for scores in tasks(score(task, [row], reply)).values():
        assert set(values(scores).values()) == {task != "loops"}
        assert not scores["counts"]["failed"]


@pytest.mark.parametrize("prompt_format", ["chat", "base"])
@pytest.mark.parametrize("change", ["{}", "Dyma: {}", "{} Ie."])
def test_copying_an_example_scores_nothing_in_translation(score, prompt_format, change):
    rows = [{"eng": english, "cym": welsh} for english, welsh in PAIRS]
    evaluation = score("translation", rows, change.format(WELSH), shots=3, format=prompt_format)
    causes = [item["failures"] for item in items(evaluation)[:4]]
    assert causes == [[], ["copied"], ["copied"], ["copied"]]  # it is the first item's own answer
    chrf = [item["scores"]["chrf"] for item in items(evaluation)[1:4]]
    assert not any(matches for counts in chrf for matches in counts[2::3])


def test_a_failed_translation_costs_its_whole_weight_in_chrf_and_bleu(score):
    rows = [{"eng": english, "cym": WELSH} for english, _ in PAIRS]
    script = lambda prompt: WELSH if "The" in prompt or "It" in prompt else cut_off(WELSH)  # noqa: E731
    scores = values(tasks(score("translation", rows, script))["translation-cym"])
    assert scores == pytest.approx({"chrf": 50, "bleu": 50, "script": 0.5, "language": 0.5})


def test_a_short_answer_that_an_example_also_has_is_not_a_copy(score):
    rows = [{"question": f"q{n}", "answer": 7 + n // 3} for n in range(4)]
    scores = only_task(score("gsm8k", rows, "7", shots=3))
    assert (values(scores), scores["counts"]["copied"]) == ({"acc": 0.75}, 0)


def test_a_refused_prompt_is_a_counted_failure_and_blocks_nothing(score):
    rows = [{"prompt": f"q{n}", "answer": "ie"} for n in range(20)]
    refusal = ValueError("filtered by the content management policy")
    evaluation = score("exact", rows, lambda prompt: refusal if prompt == "q3" else "ie")
    assert values(only_task(evaluation)) == {"exact": 0.95}
    assert evaluation.manifest.tables[0].rows[0][-1] == "1 refused by the server"


def test_a_judge_never_sees_a_failed_reply_and_its_refusal_is_counted(score):
    replies = {"a": REPLY, "b": APPROXIMATE_LOOP, "c": PAIRS[1][1], "d": PAIRS[2][1]}
    refusal = ValueError("filtered by the content management policy")
    with ScriptedServer() as judge:
        judge.script = lambda prompt: refusal if "fara" in prompt else "Rating: 5"
        rows = [{"prompt": name} for name in replies]
        scores = only_task(score("writing", rows, replies.get, judge=judge.url))
    assert values(scores)["rating"] == 0.5
    assert (scores["counts"]["looped"], scores["counts"]["judge_refused"]) == (1, 1)
    assert not any("tywydd" in json.dumps(request) for request in judge.requests)


def test_prompts_call_the_language_by_the_name_that_is_given(score, server):
    score("repair", [{"broken": "a", "text": "b"}], "b", language_name="Cymraeg")
    assert server.requests[0]["messages"][0]["content"].startswith("Correct this Cymraeg.")


def test_replies_that_loop_until_they_are_cut_off_get_one_warning(score):
    (warning,) = score(
        "exact", [{"prompt": "?", "answer": "ie"}], cut_off(APPROXIMATE_LOOP)
    ).manifest.warnings
    assert "1 cut off, 1 looped" in warning and "--max-tokens" not in warning


def test_a_language_check_that_english_would_pass_gives_a_warning(do, server, tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"text": "The bairns gang tae the schuil."}])
    server.script = lambda _: "That is a very good thing for them to do."
    warnings = do(Eval, server.url, task=f"reply-language:sco:{path}").manifest.warnings
    assert "cannot tell Scots from English" in str(warnings)


@pytest.mark.parametrize("setting", [{"context": 64}, {"top_p": 0.5}])
def test_a_setting_that_would_do_nothing_is_refused(score, setting):
    with pytest.raises(UserError, match="does nothing"):
        score("exact", [{"prompt": "?", "answer": "ie"}], "ie", **setting)


@pytest.mark.parametrize("error", [403, ValueError("Cannot process: my bank balance")])
def test_a_refusal_that_quotes_the_key_or_the_prompt_blocks_nothing(score, monkeypatch, error):
    monkeypatch.setenv("ITS_KEY", "sk-9fA3kQ77zzPq01LmnB8x")
    rows = [{"prompt": prompt, "answer": "ie"} for prompt in ("my bank balance", "my cat")]
    script = lambda prompt: error if "bank" in prompt else "ie"  # noqa: E731
    assert values(only_task(score("exact", rows, script, key_variable="ITS_KEY"))) == {"exact": 0.5}
