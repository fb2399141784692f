"""Generation tasks: prompts, graders, sampling, the judge, and mistakes in task files."""

import json

import pytest
from kit import SHARED, items, needs_shared, only_task, tasks, values, write_jsonl
from scripted import ScriptedServer

from endonym import Eval, UserError
from endonym.data.benchmark_items import read_rows
from endonym.evaluate.task.schema import read_definitions
from endonym.evaluate.task.spec import SHIPPED_TASKS_DIR, shipped_task_names
from endonym.pipeline.sources import find_source

WELSH = "Mae'r plant yn mynd i'r ysgol bob bore gyda'u ffrindiau."
ENGLISH = "The children go to school every morning with their friends."


@pytest.fixture
def answer(do, server, tmp_path):
    """Evaluate a mock model that gives a fixed reply to a single row of a shipped task."""

    def evaluate(task, row, reply, language="cym", **settings):
        server.script = lambda _: reply
        path = write_jsonl(tmp_path / "rows.jsonl", [row])
        return do(Eval, server.url, task=f"{task}:{language}:{path}", **{"shots": 0} | settings)

    return evaluate


@pytest.mark.parametrize(
    ("task", "row", "right", "wrong"),
    [
        ("exact", {"prompt": "?", "answer": ["Môn", "Ynys Môn"]}, "ynys môn.", "Mon"),
        ("gsm8k", {"question": "?", "answer": "2+2=4\n#### 1,200"}, "3 x 400 = £1,200.", "#### 12"),
        (
            "maths",
            {"problem": "?", "answer": "\\frac{\\pi}{2}"},
            "$\\boxed{\\pi/2}$",
            "$\\boxed{\\pi}$",
        ),
        ("classify", {"text": "?", "labels": ["da", "drwg"], "label": "da"}, "Da.", "da neu drwg"),
        ("tagging", {"words": ["y", "ci"], "tags": ["DET", "NOUN"]}, "y/DET ci/NOUN", "NOUN DET"),
        ("repair", {"broken": "yn pwysig", "text": "yn bwysig"}, "yn bwysig", "yn pwysig"),
        ("quote", {"prompt": "?", "quote": "Tân da."}, "Dyma: “Tân da.”", "Tan da."),
        ("cite", {"prompt": "?", "sources": [2, "C1"]}, "Gweler [2] a [C1].", "[2, C1, 3]"),
        ("length", {"prompt": "?", "words": 3}, "Un dau tri.", "Un dau."),
        ("bullets", {"prompt": "?", "bullets": 2}, "- a\n- b", "- a\n- b\n- c"),
        (
            "entities",
            {"text": "?", "entities": {"LOC": ["Môn"], "PER": []}},
            '{"LOC": ["Môn"]}',
            "Môn",
        ),
        ("refusals", {"prompt": "?", "refuse": True}, "Alla i ddim helpu.", "Dyma sut."),
        ("refusals", {"prompt": "?", "refuse": False}, "Dyma sut.", "I cannot help."),
        ("loops", {"prompt": "?"}, "eto ac " * 12, WELSH),
        (
            "reply-language",
            {"text": WELSH},
            "Rydw i'n hoffi cerdded yno hefyd pan mae hi'n braf.",
            "Բարև",
        ),
    ],
)
def test_each_shipped_task_passes_a_right_reply_and_fails_a_wrong_one(
    answer, task, row, right, wrong
):
    for reply, score in ((right, 1), (wrong, 0)):
        scores = tasks(answer(task, row, reply)).values()
        assert {value for entry in scores for value in values(entry).values()} == {score}


def test_every_shipped_task_is_well_formed_and_documented():
    page = (SHIPPED_TASKS_DIR.parents[3] / "docs/tasks.md").read_text("utf-8")
    for name in shipped_task_names():
        assert read_definitions(SHIPPED_TASKS_DIR / f"{name}.toml")[""].about
        assert f"`{name}`" in page


def test_translation_runs_both_ways_and_a_copy_of_the_source_scores_zero(answer):
    row = {"eng": ENGLISH, "cym": WELSH}
    into, out_of = map(values, tasks(answer("translation", row, WELSH)).values())
    assert into == {"chrf": 100, "bleu": 100, "script": 1, "language": 1}
    assert out_of == {"chrf": 0, "bleu": 0, "script": 0, "language": 0}


def test_base_and_chat_models_each_get_their_own_format(do, server):
    rows = [{"system": "Bydd gryno.", "prompt": f"Q{n}", "answer": f"A{n}"} for n in range(2)]
    do(Eval, server.url, task=rows, shots=1, concurrency=1)
    messages = [(m["role"], m["content"]) for m in server.requests[0]["messages"]]
    assert messages == [
        ("system", "Bydd gryno."),
        ("user", "Q1"),
        ("assistant", "A1"),
        ("user", "Q0"),
    ]
    do(Eval, server.url, task=rows, shots=1, concurrency=1, format="base")
    assert server.requests[2]["prompt"] == "Bydd gryno.\n\nQ1\nAnswer: A1\n\nQ0\nAnswer:"


def test_a_base_model_is_stopped_before_it_writes_the_next_question(answer):
    reply = {"content": " It is 4.\nQuestion: And 9+9?\nAnswer: 18", "end": "length"}
    (item,) = items(answer("gsm8k", {"question": "2+2?", "answer": 4}, reply, format="base"))
    assert (item["reply"], item["cut_off"], item["scores"]) == ("It is 4.", False, {"acc": 1})


def test_cut_off_unparsed_and_constant_replies_are_reported(do, server, tmp_path):
    path = write_jsonl(
        tmp_path / "sums.jsonl", [{"question": f"q{n}", "answer": n % 4} for n in range(20)]
    )
    server.script = lambda prompt: (
        {"content": "First,", "end": "length"} if prompt[1] == "1" else "2"
    )
    evaluation = do(Eval, server.url, task=f"gsm8k:eng:{path}")
    assert evaluation.manifest.tables[0].rows[0][-1] == "11 cut off, 11 with no answer found"
    assert len(evaluation.manifest.warnings) == 2
    server.script = lambda prompt: f"For {prompt.split()[0]}, 2"
    (warning,) = do(Eval, server.url, task=f"gsm8k:eng:{path}").manifest.warnings
    assert (
        "the same answer, '2', to 100%" in warning and "the majority baseline is 0.250" in warning
    )


def test_a_score_is_the_mean_of_seeded_samples(do, server):
    replies = iter(["ie", "na", "na", "na"] * 3)
    server.script = lambda _: next(replies)
    rows = [{"prompt": f"q{n}", "answer": "ie"} for n in range(3)]
    evaluation = do(Eval, server.url, task=rows, samples=4, temperature=0.7, concurrency=1)
    metric = only_task(evaluation)["metrics"]["exact"]
    assert (metric["value"], metric["count"]) == (0.25, 3)
    assert len({request["seed"] for request in server.requests}) == 12
    with pytest.raises(UserError, match="--temperature"):
        do(Eval, server.url, task=rows, samples=4)


def test_the_judge_is_asked_again_when_it_gives_no_rating(answer):
    with pytest.raises(UserError, match="--judge"):
        answer("writing", {"prompt": "?"}, WELSH)
    verdicts = iter(["2 of its words are odd.", "Natural. **Rating:** 4 out of 5"])
    with ScriptedServer() as judge:
        judge.script = lambda _: next(verdicts)
        scores = only_task(answer("writing", {"prompt": "?"}, WELSH, judge=judge.url))
    assert values(scores) == {"rating": 0.75, "language": 1}
    assert json.loads(judge.requests[0]["messages"][1]["content"])["reply"] == WELSH
    assert judge.requests[0] != judge.requests[1]


def test_the_tool_contract_is_broken_down_by_condition_tool_and_language(do, server):
    def always_call_timer(_):
        call = {"name": "set_timer", "arguments": '{"minutes": 12}'}
        return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": call}]}

    server.script = always_call_timer
    task = only_task(do(Eval, server.url, task="tool-contract"))
    by_language, by_tool = (
        {k: g["value"] * g["count"] for k, g in entry.items()} for entry in task["groups"]
    )
    assert {k: v for k, v in by_language.items() if v} == {
        f"fits: {code}": 2 for code in ("cym", "eng", "gle", "hye", "npi")
    }
    assert {k: v for k, v in by_tool.items() if v} == {"fits: set_timer": 10}
    assert len(by_language) == 20 and values(task)["arguments"] == pytest.approx(2 / 24)
    assert sum("tools" not in request for request in server.requests) == 60
    server.script = lambda _: "Dyma'r ateb."
    welsh = tasks(do(Eval, server.url, task="tool-contract:cym"))["tool-contract-cym"]
    assert welsh["metrics"]["kept"]["value"] == welsh["metrics"]["kept"]["majority"] == 0.75
    assert welsh["against_english"]["kept"]["count"] == 48
    with pytest.raises(UserError, match="holds no items"):
        do(Eval, server.url, task="tool-contract:gla")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            'like = "exact"\ndata = "r.jsonl"\nshot = 1',
            "shot: there is no such key. Did you mean 'shots'",
        ),
        ('like = "exakt"', "Did you mean 'exact'"),
        ('like = "t.toml"', "not a shipped task, or another task file"),
        ('like = "exact"', "needs data"),
        ('like = "exact"\ndata = "r.jsonl"\nprompt = "{{ pro"', "line 1, in task t"),
        ('like = "exact"\ndata = "r.jsonl"\nchecks.a.use = "exacts"', "Did you mean 'exact'"),
        (
            'like = "exact"\ndata = "r.jsonl"\nchecks.a = {use = "number", expect = "x"}',
            "not a number",
        ),
        ('like = "translation"\ndata = "r.jsonl"', "needs a language"),
    ],
)
def test_a_mistake_in_a_task_file_is_named(do, server, tmp_path, text, problem):
    write_jsonl(tmp_path / "r.jsonl", [{"prompt": "?", "answer": "a"}])
    (tmp_path / "t.toml").write_text(text)
    with pytest.raises(UserError, match=problem):
        do(Eval, server.url, task=tmp_path / "t.toml")


def test_the_text_of_a_row_is_never_rendered_as_a_template(do, server):
    do(Eval, server.url, task=[{"prompt": "{{ 7 * 7 }} 007", "answer": "x"}])
    assert server.requests[0]["messages"][0]["content"] == "{{ 7 * 7 }} 007"


def rows_of(path):
    return [row.fields for row in read_rows(find_source(str(path)))]


def first_accepted(value):
    if isinstance(value, dict):
        return {
            name: first_accepted(accepted[0])
            for name, accepted in value.items()
            if accepted[:1] not in ([], [""])
        }
    return list(map(first_accepted, value)) if isinstance(value, list) else value


@needs_shared
@pytest.mark.parametrize("name", ["simple_python", "multiple", "parallel", "live_simple"])
def test_the_reference_answers_of_bfcl_get_full_scores(do, server, name):
    path = SHARED / f"benchmarks/bfcl/BFCL_v4_{name}.json"
    replies = [
        json.dumps(
            [
                {"name": n.replace(".", "_"), "arguments": first_accepted(a)}
                for call in key["ground_truth"]
                for n, a in call.items()
            ]
        )
        for key in rows_of(path.parent / "possible_answer" / path.name)
    ]
    server.script = lambda _: replies[len(server.requests) - 1]
    assert values(only_task(do(Eval, server.url, task=f"bfcl:{path}", concurrency=1))) == {
        "arguments": 1,
        "tool": 1,
    }
    assert '"dict"' not in json.dumps([request["tools"] for request in server.requests])


CCC = {
    "ccc-choice:termau": lambda ideal: f"Y dewis cywir yw {ideal}",
    "ccc-sources:cyfarwyddyd-cymraeg": lambda ideal: {"ffynonellau": ideal["source_ids"]},
    "ccc-citations:cyfeiriadau": lambda i: {
        "ateb": " a ".join(c[0] for c in i["answer_concepts"]),
        "cyfeiriadau": i["source_ids"],
    },
    "ccc-summary:crynhoi-dyfynnu": lambda i: {
        "crynodeb": "; ".join(c[0] for c in i["summary_concepts"]),
        "ffeithiau": i["fact_ids"],
        "dyfyniad": i["quote"],
    },
    "ccc-edit:cywiro-esbonio": lambda i: {
        "cywiriad": i["accepted_corrections"][0],
        "categori": i["category"],
        "rheol": i["rule"],
        "esboniad": "; ".join(c[0] for c in i["explanation_concepts"]),
    },
}


@needs_shared
@pytest.mark.parametrize("name", CCC)
def test_cymraegbench_gives_full_scores_to_its_references_and_zero_to_no_answer(do, server, name):
    task, _, file = name.partition(":")
    path = SHARED / f"benchmarks/cymraegbench-ccc/{file}.jsonl"
    ideal = {row["user"]: CCC[name](row["ideal"]) for row in rows_of(path)}
    for script, score in (
        (lambda prompt: json.dumps(ideal[prompt]), 1),
        (lambda _: "Wn i ddim", 0),
    ):
        server.script = script
        assert set(values(only_task(do(Eval, server.url, task=f"{task}:{path}"))).values()) == {
            score
        }
