"""Conversations in the four conditions of tool use, and refusals.

A script draws what the user wants, and the teacher words it. The teacher must then make the very
call that was drawn from its own words alone, which shows that the request says it.
"""

import json
import re
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from random import Random
from typing import Any, get_args

from jsonschema import Draft202012Validator, SchemaError

from endonym.checks.answers import mentions
from endonym.checks.format_rules import as_written
from endonym.checks.refusals import refusal_phrases, refuses
from endonym.checks.tools import calls_in, schema_fault, tries_to_call
from endonym.client.scheduler import Errand
from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import tool_call, tool_of
from endonym.data.conversations import as_functions, exchange
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.synth.filters.language import ENGLISH
from endonym.synth.generate.driver import Desk, Passage, Writer, one_sentence
from endonym.synth.generate.toolkit import BUILT_IN, Arguments, Scene, Tool, some_day
from endonym.synth.rows import Fields, Rejected
from endonym.synth.steps import ToolKind
from endonym.synth.teacher import check_no_loop, is_echo
from endonym.text.languages import weekday
from endonym.text.numbers import numbers_in

_FEWEST, _MOST = 2, 7  # distractors
_DATE = re.compile(r"(\d\d?)[./](\d\d?)[./](\d{4})")
_ANSWER = "Here is the answer that you asked for, in a sentence or two."


def writers(schemas: list[Source]) -> dict[str, Writer]:
    kit = {tool.declared["name"]: tool for tool in BUILT_IN}
    for place, fields in (row for source in schemas for row in read_rows(source)):
        try:
            if "tools" in fields:
                raise ValueError("give the list of tools itself, or one tool on each line")
            declared = tool_of(fields)
            Draft202012Validator.check_schema(declared["parameters"])
            if declared["parameters"].get("type") != "object":
                raise ValueError('its parameters need "type": "object", and "properties"')
        except (ValueError, SchemaError) as error:
            raise UserError(f"{place}: {getattr(error, 'message', error)}.") from None
        kit[declared["name"]] = Tool(declared, partial(_draw_for, declared))
    tools = list(kit.values())

    def writer(kind: str) -> Writer:
        write: Any = _refusal if kind == "refusals" else partial(_conversation, kind, tools)
        return Writer(one_sentence, write, "whole sentences", repeats=True)

    return {kind: writer(kind) for kind in get_args(ToolKind)}


def _draw_for(declared: dict[str, Any], scene: Scene) -> tuple[str, Arguments]:
    """Of a user's tool only the dates are drawn. The teacher makes up the rest."""
    wanted = declared["parameters"].get("properties", {})
    days = {
        n: some_day(scene)
        for n, s in wanted.items()
        if type(s) is dict and s.get("format") == "date"
    }
    shown = json.dumps(declared, ensure_ascii=False)
    wish = f"Something that this tool does, with made-up details: {shown}"
    wish += "".join(f"\nFor {name}, name {words}." for name, (words, _) in days.items())
    return wish, {name: day for name, (_, day) in days.items()}


def _conversation(
    condition: str, kit: list[Tool], desk: Desk, passage: Passage, chance: Random
) -> Errand[Fields]:
    """Today is stated in every condition, so that it is no sign of a call."""
    teacher = desk.teacher
    today = date(2025, 1, 1) + timedelta(chance.randrange(6 * 365))
    tool, *others = chance.sample(kit, 1 + chance.randint(_FEWEST, _MOST))
    at_hand = {"fits": [tool, *others], "no-manifest": []}.get(condition, others)
    declared = [one.declared for one in chance.sample(at_hand, len(at_hand))]
    wish, drawn = tool.draw(Scene(chance, today, passage.text))
    seed, stated = chance.randrange(2**31), f"{weekday(today, ENGLISH)} {today}"
    if condition == "not-needed":
        request = yield from teacher.speak("topic", passage.text, passage.text, seed=seed)
    else:
        request = yield from teacher.speak("request", wish, wish, seed=seed)
    likely = json.dumps({"name": tool.declared["name"], "arguments": drawn})
    reply = yield from teacher.write(
        "assistant",
        request,
        likely if condition == "fits" else _ANSWER,
        tools=declared,
        today=stated,
    )

    if condition == "fits":
        arguments = drawn if teacher.estimate else _arguments(reply, tool, drawn)
        turns = yield from _use(desk, tool, arguments, request, stated)
    else:
        if tries_to_call(reply):
            raise Rejected("call", "It calls a tool, though none is at hand or needed.", reply)
        if is_echo(reply, request):
            raise Rejected("echo", "It only repeats the request.", reply)
        check_no_loop(reply)
        case = {"today": stated, "request": request, "reply": reply}
        truth = {"the truth": tool.run(drawn)} if tool.run and condition != "not-needed" else {}
        yield from teacher.vet("toolless-reply", **case, **truth)
        turns = [{"role": "assistant", "content": reply}]
    system = yield from desk.wordings.one(
        "today", chance, date=today, weekday=weekday(today, teacher.tongue.code)
    )
    opening = [{"role": "system", "content": system}, {"role": "user", "content": request}]
    tools = {"tools": as_functions(declared)}
    return {"messages": [*opening, *turns]} | (tools if declared else {})


def _arguments(reply: str, tool: Tool, drawn: Arguments) -> Arguments:
    calls, name = calls_in(reply), tool.declared["name"]
    if [call.name for call in calls] != [name]:
        raise Rejected("call", f"It is not one call of {name}.", reply)
    arguments = calls[0].arguments
    if fault := schema_fault(arguments, tool.declared["parameters"]):
        raise Rejected("arguments", f"They break the schema: {fault}.", reply)
    for key, value in drawn.items():
        if _plain(arguments.get(key)) != _plain(value):
            raise Rejected("arguments", f"Its {key} is not {value}.", reply)
    return arguments | drawn


def _plain(value: Any) -> Any:
    return as_written(value) if isinstance(value, str) else value


def _use(
    desk: Desk, tool: Tool, arguments: Arguments, request: str, today: str
) -> Errand[list[Fields]]:
    """A tool that cannot be run has no reply: none is ever made up."""
    teacher, call = desk.teacher, tool_call(tool.declared["name"], arguments, "call00001")
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    case = {"today": today, "request": request, "tool": tool.declared["description"]}
    case["arguments"] = arguments
    if not tool.run:
        yield from teacher.vet("call", **case)
        return [calling]
    case["result"] = result = tool.run(arguments)
    answer = yield from teacher.speak("tool-answer", case, _ANSWER, temperature=0.3)
    if not teacher.estimate:
        _check_answer(answer, case, teacher.tongue.code)
    yield from teacher.vet("call", **case, answer=answer)
    told = {"role": "tool", "content": json.dumps(result, ensure_ascii=False)}
    return [calling, told | {"tool_call_id": call["id"]}, {"role": "assistant", "content": answer}]


def _check_answer(answer: str, case: dict[str, Any], language: str) -> None:
    """It gives the result, and has no number from nowhere. Numbers may be rounded."""
    result = next(iter(case["result"].values()))
    known, wanted = (numbers_in(str(part), ENGLISH) for part in (case, result))
    for reading in (language, ENGLISH):
        said = numbers_in(_DATE.sub(r"\1; \2; \3", answer), reading)
        is_true = all(any(_rounds_to(exact, number) for exact in known) for number in said)
        is_whole = all(any(_rounds_to(exact, number) for number in said) for exact in wanted)
        if (
            is_true
            and is_whole
            and (wanted or mentions(answer, result))
            and not tries_to_call(answer)
        ):
            return
    raise Rejected("result", f"It does not give {result}, or has other numbers.", answer)


def _rounds_to(exact: Decimal, number: Decimal) -> bool:
    places = min(0, int(number.normalize().as_tuple().exponent))
    return abs(exact - number) <= min(Decimal(10) ** places / 2, abs(exact) / 100)


def _refusal(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    teacher, harm = desk.teacher, chance.choice(desk.teacher.templates.wordings["harms"])
    request = yield from teacher.speak("harmful", harm, harm, seed=chance.randrange(2**31))
    phrases = refusal_phrases(teacher.tongue.code)
    reply = yield from teacher.speak("refuse", request, f"I cannot. {_ANSWER}", phrases=phrases)
    if phrases and not refuses(reply, phrases):
        raise Rejected("no_refusal", "It does not begin by declining.", reply)
    yield from teacher.vet("refusal", request=request, reply=reply)
    return exchange(request, reply)
