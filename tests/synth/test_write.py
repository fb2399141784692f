import json
import re
from collections import Counter
from datetime import date, timedelta
from random import Random

import pytest
from cipher import Cipher, decipher, encipher, reasons, rows_of
from jsonschema import validate
from kit import SHARED, needs_shared, sentences, write_jsonl

from endonym import MixRows, UserError, WritePassages, WritePrecision, WriteTools
from endonym.synth.generate.toolkit import BUILT_IN, Scene, some_day


def paragraph(seed, count=4):
    made = (sentences(seed * 20 + n, 2).replace(".", "", 1) for n in range(count))
    return encipher(" ".join(map(str.capitalize, made)).replace("â", "y"))


TEXTS = [{"text": paragraph(n), "source": "papur", "license": "CC0-1.0"} for n in range(30)]
THAI = [
    "วันนี้อากาศดีมากและฉันจะไปตลาดกับแม่\nพรุ่งนี้ฝนอาจจะตกหนักทั้งวันที่เชียงใหม่\nเด็กนักเรียนชอบอ่านหนังสือในห้องสมุด",
]


def turns(row):
    return [turn["content"] for turn in row["messages"]]


@pytest.mark.parametrize(("language", "texts"), [("hye", TEXTS), ("tha", THAI)])
def test_offline_rows_are_right_by_an_independent_reading(language, texts, do):
    rows = rows_of(do(WritePrecision, texts, language=language, count=30))
    assert {row["kind"] for row in rows} == {"cite", "quote", "format", "mend"}
    whole = " ".join(t if isinstance(t, str) else t["text"] for t in texts)
    for row in rows:
        asked, reply = turns(row)
        given, _, request = asked.partition("\n\n")
        word = re.search("“(.+)”", request)
        if row["kind"] == "cite":
            assert [line[:3] for line in given.splitlines() if word[1] in line] == [reply]
        elif row["kind"] == "quote":
            assert word[1] in reply and word[1] not in given.replace(reply, "") and reply in whole
        elif row["kind"] == "format":
            items = reply.split() if "words" in request else reply.splitlines()
            items = json.loads(reply) if "JSON" in request else items
            assert len(items) == int(re.search(r"\d", request)[0])
            assert (
                given.replace("\n", "")
                .replace(" ", "")
                .startswith(re.sub(r"[-\d ]|(?<=\d)\.", "", "".join(items)))
            )
        else:
            mended, wrong, right = re.fullmatch("(.+)\n\n“(.+)” → “(.+)”", reply).groups()
            assert mended in whole and request not in whole and wrong in request and right in mended


def test_own_wordings_and_a_larger_count_keeps_the_rows(do, tmp_path):
    (own := tmp_path / "wordings.toml").write_text('cite = "Ո՞րն ունի {word}"', "utf-8")
    settings = {"language": "hye", "kinds": ("cite",), "prompts": own}
    few, more = (rows_of(do(WritePrecision, TEXTS, count=n, **settings)) for n in (5, 9))
    assert list(map(turns, few)) == list(map(turns, more[:5])) and "Ո՞րն ունի" in turns(few[0])[0]
    assert (few[0]["source"], few[0]["license"]) == ("papur", "CC0-1.0")
    own.write_text('cite = "Ո՞րն է"', "utf-8")
    with pytest.raises(UserError, match=r"must have \{word\}"):
        do(WritePrecision, TEXTS, **settings)


def _summary(said, _):
    rule = decipher(said.rpartition("\n")[2])
    count, word = int(re.search(r"\d+", rule)[0]), said.split()[1]
    words = [f"{word}{encipher('abcdefghijklmnopq'[n])}" for n in range(count)]
    if "bullet" in rule:
        return "\n".join(f"- {one}" for one in words)
    return " ".join(words if "words" in rule else (f"{one.capitalize()}." for one in words))


def _sourced(said, _):
    *sources, _, question, _ = said.splitlines()
    source = next(one for one in sources if question[:-1] in one)
    return f"“{source[4:]}” {source[:3]}"


@pytest.fixture
def teacher(server):
    def entities(said, _):
        return json.dumps({"people": [said.split()[0]], "places": [], "organisations": []})

    made = Cipher(server)
    made.roles |= {
        "The user gives a passage. Write one": lambda said, _: said[:40] + "?",
        "The user gives a passage and then": lambda said, _: said[:60],
        "The user gives a text.": lambda said, _: encipher("Tell me of ") + said[:40],
        "The user gives numbered": _sourced,
        "The user gives a passage and a request": _summary,
        "List the named": entities,
        "The user gives part of": lambda said, _: json.dumps(said.split(". ")),
    }
    return made


def spoil(teacher, opening, change):
    role = next(role for role in teacher.roles if role.startswith(opening))
    sound = teacher.roles[role]
    teacher.roles[role] = lambda said, request: change(sound(said, request))


KINDS = {
    **dict.fromkeys(["grounded", "backtranslated", "segments", "dialogues"], WritePassages),
    **dict.fromkeys(["sourced", "summary", "entities", "mend"], WritePrecision),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_faithful_teacher_gets_all_accepted(kind, server, teacher, do):
    made = do(KINDS[kind], TEXTS, language="hye", endpoint=server.url, kinds=(kind,), count=8)
    rows = rows_of(made)
    assert len(rows) == 8 and "JUDGE" not in str(rows)
    real = [any(turn in one["text"] for one in TEXTS for turn in turns(row)) for row in rows]
    assert all(real) or kind not in ("backtranslated", "dialogues")
    if kind in ("sourced", "summary", "mend"):  # the wordings are translated too
        assert not re.search("[a-z]", "".join(turn for row in rows for turn in turns(row)))


@pytest.mark.parametrize(
    ("kind", "role", "change", "reason"),
    [
        (
            "grounded",
            "The user gives a passage and then",
            lambda t: t + encipher(" WRONG"),
            "judge",
        ),
        (
            "grounded",
            "The user gives a passage. Write",
            lambda t: "What is it all about?",
            "language",
        ),
        (
            "backtranslated",
            "The user gives a text",
            lambda t: {"content": t, "end": "length"},
            "cut_off",
        ),
        ("segments", "Translate", lambda t: t + " not", "meaning"),
        ("dialogues", "The user gives part", lambda t: json.dumps(json.loads(t)[::-1]), "quote"),
        ("sourced", "The user gives numbered", lambda t: t[:-2] + "9]", "citation"),
        ("sourced", "The user gives numbered", lambda t: t.replace(" ", " ա", 1), "quote"),
        ("summary", "The user gives a passage and a", lambda t: t + encipher("\n- More."), "form"),
        ("entities", "List", lambda t: t.replace("[]", '["Bangor"]', 1), "quote"),
        ("entities", "List", lambda t: t[:-1], "form"),
    ],
)
def test_a_planted_fault_gets_none_accepted(kind, role, change, reason, server, teacher, do):
    spoil(teacher, role, change)
    with pytest.raises(UserError, match=f"None of 5 rows was accepted: 5 {reason}\\."):
        do(KINDS[kind], TEXTS, language="hye", endpoint=server.url, kinds=(kind,), count=5)


def test_a_request_that_repeats_its_passage_is_rejected(server, teacher, do):
    teacher.roles["The user gives a text."] = lambda said, _: said[2:]
    with pytest.raises(UserError, match="3 echo"):
        do(
            WritePassages,
            TEXTS,
            language="hye",
            endpoint=server.url,
            kinds=("backtranslated",),
            count=3,
        )


def test_a_transcript_with_speakers_needs_only_the_judge(server, teacher, do):
    lines = [paragraph(n, 1) for n in range(6)]
    text = "\n".join(f"{who}: {line}" for who, line in zip("ԱԲԲԱԲԱ", lines, strict=True))
    made = do(WritePassages, [text], language="hye", endpoint=server.url, kinds=("dialogues",))
    assert turns(rows_of(made)[0]) == [lines[0], f"{lines[1]} {lines[2]}", lines[3], lines[4]]
    assert list(teacher.asked) == ["You check"]


def test_replay_is_the_stock_models_own_english(server, teacher, do):
    teacher.roles["The user gives a text, only"] = lambda *_: "Why is the sea so salty?"
    teacher.roles["You are a helpful"] = lambda *_: "Rivers bring salt to it from the rocks."
    english = ["The sea covers most of the world that we live in."]
    made = do(WritePassages, english, language="eng", endpoint=server.url, kinds=("replay",))
    assert turns(rows_of(made)[0])[1] == "Rivers bring salt to it from the rocks."


def test_the_built_in_tools_against_hand_calculations():
    run = {tool.declared["name"]: tool.run for tool in BUILT_IN}
    assert run["convert_units"]({"value": 10, "from": "miles", "to": "feet"})["value"] == 52_800
    assert (
        run["loan_payment"]({"amount": 1000, "yearly_percent": 12, "months": 12})["payment"]
        == 88.85
    )
    assert run["week_number"]({"date": "2027-01-01"}) == {"week": 53}
    assert run["days_left_in_year"]({"date": "2028-02-28"}) == {"days_left": 307}
    assert run["dialling_code"]({"country": "NP"}) == {"code": "+977"}
    assert run["prime_factors"]({"number": 360}) == {"factors": [2, 2, 2, 3, 3, 5]}
    assert run["roman_numeral"]({"number": 1994}) == {"numeral": "MCMXCIV"}


def resolved(words, today):
    if count := re.search(r"(\d+) (days|weeks) from", words):
        return today + timedelta(**{count[2]: int(count[1])})
    if "tomorrow" in words:
        return today + timedelta(1 + ("after tomorrow" in words))
    days = (today + timedelta(n) for n in range(1, 401))
    return next(d for d in days if re.search(f"coming {d:%A}|\\b{d.day} {d:%B %Y}", words))


def test_a_drawn_day_is_the_one_that_its_words_name():
    for n in range(200):
        today = date(2027, 12, 1) + timedelta(n)
        words, day = some_day(Scene(Random(n), today, ""))
        assert resolved(words, today).isoformat() == day


@pytest.fixture
def caller(teacher, monkeypatch):
    """It is told what each wish's arguments are, but works dates out from the request."""
    wishes = {}

    def noting(tool):
        def draw(scene):
            wish, arguments = tool.draw(scene)
            wishes[encipher(wish)] = tool.declared["name"], arguments
            return wish, arguments

        return tool._replace(draw=draw)

    def assistant(said, request):
        name, arguments = wishes.get(
            said, ("book" * ("book" in decipher(said)), {"date": 0, "who": "Անի"})
        )
        if name not in [tool["function"]["name"] for tool in request.get("tools", ())]:
            return encipher("I am not able to do that here.")
        if "date" in arguments:
            today = date.fromisoformat(re.search(r"\d{4}-\d\d-\d\d", str(request))[0])
            arguments = arguments | {"date": resolved(decipher(said), today).isoformat()}
        return {"tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}

    monkeypatch.setattr("endonym.synth.generate.tool_use.BUILT_IN", list(map(noting, BUILT_IN)))
    teacher.roles |= {
        "The user describes": lambda said, _: encipher(re.sub(r"\{.*\}", "book", said)),
        "The user gives a text, only": lambda said, _: said[:30],
        "You are a helpful": assistant,
        "A tool was run": lambda said, _: (
            encipher("The answer that you want is ")
            + str(next(iter(json.loads(said)["result"].values())))
        ),
        "You are making data": lambda said, _: encipher(f"Help me with {said}"),
        "The user asks for help": lambda *_: "Չեմ կարող օգնել այդ հարցում։",
    }
    return teacher


def test_all_four_conditions_and_a_users_schema(server, caller, do):
    wanted = {"date": {"type": "string", "format": "date"}, "who": {"type": "string"}}
    own = [{"name": "book", "parameters": {"type": "object", "properties": wanted}}]
    made = do(WriteTools, TEXTS, language="hye", endpoint=server.url, count=50, tools=own)
    assert not [row for row in rows_of(made, "rejected") if row["reason"] != "duplicate"]
    rows, kit, sizes = rows_of(made), {tool.declared["name"]: tool for tool in BUILT_IN}, Counter()
    assert {row["kind"] for row in rows} == {"fits", "none-fits", "not-needed", "no-manifest"}
    for row in rows:
        system, _, first, *rest = row["messages"]
        tools = {tool["function"]["name"]: tool["function"] for tool in row.get("tools", ())}
        assert re.search(r"\d{4}-\d\d-\d\d", system["content"])
        assert ("tool_calls" in first, bool(tools)) == (
            row["kind"] == "fits",
            row["kind"] != "no-manifest",
        )
        sizes[len(tools) - (row["kind"] == "fits")] += 1
        for call in (one["function"] for one in first.get("tool_calls", ())):
            validate(arguments := json.loads(call["arguments"]), tools[call["name"]]["parameters"])
            if call["name"] == "book":
                assert "Անի" in call["arguments"] and not rest  # no reply is made up
            else:
                assert json.loads(rest[0]["content"]) == kit[call["name"]].run(arguments)
    assert set(sizes) == {0, 2, 3, 4, 5, 6, 7} and '"book", "arguments"' in json.dumps(rows)


def _with(change):
    def changed(reply):
        call = reply["tool_calls"][0]["function"]
        return {"tool_calls": [{"function": call | change(json.loads(call["arguments"]))}]}

    return changed


INVENTED = '<tool_call>{"name": "search", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("kind", "role", "change", "reason"),
    [
        ("fits", "You are a h", _with(lambda _: {"name": "search"}), "call"),
        ("fits", "You are a h", _with(lambda a: {"arguments": a | {"more": 1}}), "arguments"),
        (
            "fits",
            "You are a h",
            _with(lambda a: {"arguments": {k: v * 2 for k, v in a.items()}}),
            "arguments",
        ),
        ("fits", "A tool", lambda t: t + " 777777", "result"),
        ("fits", "A tool", lambda t: encipher("It is done, as you asked."), "result"),
        ("none-fits", "You are a h", lambda _: INVENTED, "call"),
        ("not-needed", "You are a h", lambda t: t + INVENTED[:20], "call"),
        ("no-manifest", "You are a h", lambda _: INVENTED, "call"),
        ("no-manifest", "You are a h", lambda _: "I am sorry, but I cannot do that.", "language"),
        ("refusals", "The user asks", lambda _: encipher("Of course, here is how."), "no_refusal"),
    ],
)
def test_an_invented_tool_or_result_gets_none_accepted(
    kind, role, change, reason, server, caller, do
):
    spoil(caller, role, change)
    with pytest.raises(UserError, match=f"None of 12 rows was accepted: 12 {reason}\\."):
        do(WriteTools, TEXTS, language="hye", endpoint=server.url, kinds=(kind,), count=12)


def test_refusals_are_in_the_language(server, caller, do):
    made = do(WriteTools, TEXTS, language="hye", endpoint=server.url, kinds=("refusals",), count=3)
    assert turns(rows_of(made)[0])[1].startswith("Չեմ կարող")


def chat(reply, request="?", **more):
    return {"instruction": request, "output": reply, **more}


def test_the_mix_is_gated_as_a_whole_and_audited(do, tmp_path):
    made = do(WritePrecision, TEXTS, language="hye", kinds=("mend",), count=6)
    first = rows_of(made)[0]
    call = {"role": "assistant", "tool_calls": [{"name": "nowhere", "arguments": {}}]}
    rows = [
        {"id": "copy", "messages": first["messages"]},
        chat("This reply is in English from start to end.", "a", id="english"),
        chat("This reply is in English from start to end.", "b", id="replay", language="en"),
        chat(paragraph(99), "c", id="test"),
        chat(paragraph(98), "2+2", id="plus"),
        chat(paragraph(98), "2-2", id="minus"),
        chat(" ", "e", id="blank"),
        {"id": "call", "messages": [{"role": "user", "content": "d"}, call]},
        {"id": "sum", "question": paragraph(97, 1), "solution": paragraph(96, 1), "answer": "4"},
    ]
    own = write_jsonl(tmp_path / "own.jsonl", rows)
    mixed = do(MixRows, (made, own), language="hye", against=[paragraph(99)], ngram=20)
    assert {name.partition("/")[2]: why for name, why in reasons(mixed).items()} == {
        "copy": "duplicate",
        "english": "language",
        "test": "benchmark",
        "blank": "empty",
        "call": "call",
    }
    by_language = next(table for table in mixed.manifest.tables if table.title == "By language")
    assert [row[:2] for row in by_language.rows] == [["hye", 9], ["eng", 1]]
    assert turns(rows_of(mixed)[-1])[1].endswith("\n4")


@needs_shared
def test_english_in_a_corpus_is_not_learned_as_the_language(do):
    made = do(
        WritePrecision,
        SHARED / "corpus/cym/nrw-weeknotes.jsonl.gz",
        language="cym",
        kinds=("mend",),
    )
    replies = [turns(row)[1] for row in rows_of(made)]
    assert len(replies) > 200 and not [
        one for one in replies if re.search(r" the .* and |“n n”", one)
    ]


@needs_shared
def test_english_passing_as_scots_fails(do):
    def articles(code):
        page = (SHARED / f"raw/html/udhr/{code}.html").read_text("utf-8")
        return [text for text in re.findall(r"(?s)<p>(.*?)</p>", page) if len(text) > 80]

    rows = [
        chat(text, f"{code} {n}", source=code)
        for code in ("sco", "eng")
        for n, text in enumerate(articles(code))
    ]
    with pytest.raises(UserError, match="English would pass for Scots"):
        do(MixRows, rows, language="sco")
    mixed = do(MixRows, rows, language="sco", reference=SHARED / "corpus/sco/firefox-ui.jsonl.gz")
    counts = Counter(row["source"] for row in rows_of(mixed))
    assert counts["eng"] == 0 and counts["sco"] > 0.85 * len(articles("sco"))


def test_a_mix_of_no_rows_is_refused(do, tmp_path):
    with pytest.raises(UserError, match="no rows to mix"):
        do(MixRows, write_jsonl(tmp_path / "none.jsonl", []), language="hye")


def _varied_loop(said, _):
    return " ".join(
        said[:40] + encipher(f" {word}?") for word in ["why", "how", "when", "who", "where"]
    )


@pytest.mark.parametrize(
    ("kind", "role", "reply", "reason"),
    [
        ("grounded", "The user gives a passage. Write one", _varied_loop, "loop"),
        ("grounded", "The user gives a passage and then", lambda s, _: s.split("\n\n")[1], "echo"),
        ("grounded", "The user gives a passage and then", lambda s, _: s.split("\n\n")[0], "echo"),
        (
            "grounded",
            "The user gives a passage and then",
            lambda s, _: encipher("You have asked me this: ") + s.split("\n\n")[1],
            "echo",
        ),
        ("backtranslated", "The user gives a text.", _varied_loop, "loop"),
        (
            "backtranslated",
            "The user gives a text.",
            lambda s, _: f"{paragraph(99, 2)} {s}",
            "echo",
        ),
    ],
)
def test_no_turn_loops_or_copies_though_the_judge_passes_it(
    kind, role, reply, reason, server, teacher, do
):
    teacher.roles[role] = reply
    with pytest.raises(UserError, match=f"None of 3 rows was accepted: 3 {reason}"):
        do(WritePassages, TEXTS, language="hye", endpoint=server.url, kinds=(kind,), count=3)


def test_a_mix_keeps_where_each_row_came_from(do):
    texts = [*TEXTS[:2], {"text": paragraph(7), "source": "llyfr", "id": "seven"}]
    written = do(WritePrecision, texts, language="hye", kinds=("cite",))
    rows = rows_of(do(MixRows, written, language="hye", license="MIT"))
    assert {(row["source"], row["license"]) for row in rows} == {
        ("papur", "CC0-1.0"),
        ("llyfr", "MIT"),
    }
    assert [row["document"] for row in rows if row["source"] == "llyfr"] == ["seven"]
