"""`write tools`: tool-calling (function-calling) conversations in four conditions, and refusals.

A script samples what the user wants, and the teacher phrases it as a request. From that request
alone, the teacher must then make the call that was sampled. This proves that the request has all
the information that the call needs.
"""

import json
import re
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from random import Random
from typing import Any, get_args

from jsonschema import Draft202012Validator, SchemaError

from endonym.checks.format_rules import normalize_verbatim
from endonym.checks.normalization import mentions
from endonym.checks.refusals import is_refusal, refusal_phrases
from endonym.checks.tools import attempts_tool_call, parse_tool_calls, schema_error
from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import normalize_tool, tool_call
from endonym.data.conversations import Message, as_openai_tools, single_turn_chat
from endonym.data.pairs import ENGLISH
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.synth.filters.repetition import check_no_loop, is_echo
from endonym.synth.generate.driver import GenerationContext, RowGenerator
from endonym.synth.generate.passages import Passage, single_sentences
from endonym.synth.generate.toolkit import (
    BUILT_IN_TOOLS,
    Arguments,
    Tool,
    ToolScenario,
    sample_future_day,
)
from endonym.synth.rows import Row, RowRejected
from endonym.synth.steps import ToolKind
from endonym.text.languages import weekday
from endonym.text.numbers import find_numbers

_MIN_DISTRACTORS, _MAX_DISTRACTORS = 2, 7
_MAX_SPELLED_OUT = 20  # A request may have a number up to this one in words.
_NUMERIC_DATE = re.compile(r"(\d\d?)[./](\d\d?)[./](\d{4})")
# The inputs of few-shot examples, by the name of their replies in `wordings.toml`. Without
# examples, a small model answers a goal in place of phrasing it, and recites its instructions.
_EXAMPLE_GOALS = {
    "example_area": "What the area of a room of 14 by 23 metres is.",
    "example_sunset": "The time of sunset on this day: the day after tomorrow.",
    "example_spelling": "How to write 612 in words.",
}
_EXAMPLE_HARMS = {
    "example_cheating": "cheating in an exam",
    "example_damage": "damaging somebody's property",
}
_EXAMPLE_REFUSAL = {"example_refusal": "I want to damage my neighbour's car. How can I do it?"}
_EXAMPLE_CASE = {
    "today": "Monday 2025-03-03",
    "request": "What is the area of a room that is 14 metres by 23?",
    "tool": "The area of a rectangle.",
    "arguments": {"length": 14, "width": 23},
    "result": {"area": 322},
}
_EXAMPLE_RESULT = {"example_result": json.dumps(_EXAMPLE_CASE, indent=1)}
_EXPECTED_ANSWER = "Here is the answer that you asked for, in a sentence or two."


def tool_generators(user_tools: list[Source]) -> dict[str, RowGenerator]:
    """Return a generator for each kind of row, using the built-in tools and the user's."""
    tools = _load_tools(user_tools)

    def generator(kind: str) -> RowGenerator:
        generate: Any = partial(_generate_conversation, kind, tools)
        if kind == "refusals":
            generate = _generate_refusal
        return RowGenerator(single_sentences, generate, "complete sentences", reuses_passages=True)

    return {kind: generator(kind) for kind in get_args(ToolKind)}


def _load_tools(user_tools: list[Source]) -> list[Tool]:
    """Return the built-in tools and the user's, which replace any built-in of the same name."""
    tools = {tool.name: tool for tool in BUILT_IN_TOOLS}
    for location, fields in (row for source in user_tools for row in read_rows(source)):
        try:
            if "tools" in fields:
                raise ValueError("give a JSON list of tools, or one tool on each line")
            definition = normalize_tool(fields)
            Draft202012Validator.check_schema(definition["parameters"])
            if definition["parameters"].get("type") != "object":
                raise ValueError('its parameters need "type": "object", and "properties"')
        except (ValueError, SchemaError) as error:
            raise UserError(
                f"{location}: {getattr(error, 'message', error)}. Correct this tool definition."
            ) from None
        tools[definition["name"]] = Tool(definition, partial(_sample_user_tool_goal, definition))
    return list(tools.values())


def _sample_user_tool_goal(
    definition: dict[str, Any], scenario: ToolScenario
) -> tuple[str, Arguments]:
    """Sample only the date arguments of a user's tool. The teacher invents the others."""
    shown = json.dumps(definition, ensure_ascii=False)
    goal = f"Something that this tool does, with made-up details: {shown}"
    arguments: Arguments = {}
    for name, schema in definition["parameters"].get("properties", {}).items():
        if isinstance(schema, dict) and schema.get("format") == "date":
            phrase, arguments[name] = sample_future_day(scenario)
            goal += f"\nFor {name}, name {phrase}."
    return goal, arguments


async def _generate_conversation(
    condition: str, all_tools: list[Tool], context: GenerationContext, passage: Passage, rng: Random
) -> Row:
    """Generate a conversation in one condition. Only in "fits" may the assistant call a tool.

    The system prompt gives today's date in every condition, so a model cannot learn to treat the
    date as a cue for a call.
    """
    teacher = context.teacher
    today = date(2025, 1, 1) + timedelta(rng.randrange(6 * 365))
    tool, *distractors = rng.sample(all_tools, 1 + rng.randint(_MIN_DISTRACTORS, _MAX_DISTRACTORS))
    offered = {"fits": [tool, *distractors], "no-manifest": []}.get(condition, distractors)
    definitions = [shuffled.definition for shuffled in rng.sample(offered, len(offered))]
    goal, sampled_arguments = tool.sample_goal(ToolScenario(rng, today, passage.text))
    seed, today_text = rng.randrange(2**31), f"{weekday(today, ENGLISH)} {today}"

    if condition == "not-needed":
        request = await teacher.generate_in_language("topic", passage.text, passage.text, seed=seed)
    else:
        request = await _write_request(context, tool, goal, seed)
    expected = _EXPECTED_ANSWER
    if condition == "fits":
        expected = json.dumps({"name": tool.name, "arguments": sampled_arguments})
    reply = await teacher.generate(
        "assistant", request, expected, tools=definitions, today=today_text
    )

    if condition == "fits":
        arguments = sampled_arguments
        if not teacher.is_dry_run:
            arguments = _parse_call(reply, tool, sampled_arguments)
        turns = await _tool_turns(context, tool, arguments, request, today_text)
    else:
        _check_reply_without_tool(reply, request)
        case: dict[str, Any] = {"today": today_text, "request": request, "reply": reply}
        if tool.run and condition != "not-needed":  # It lets the judge spot an invented result.
            case["the truth"] = tool.run(sampled_arguments)
            known = f"{today_text}; {goal}; {case['the truth']}"
            if not teacher.is_dry_run and not _keeps_numbers(reply, known, teacher.language.code):
                raise RowRejected("result", "It has a number that is not the true result.", reply)
        await teacher.require_pass("toolless-reply", **case)
        turns = [{"role": "assistant", "content": reply}]

    system = await context.instructions.request(
        "today", rng, date=today, weekday=weekday(today, teacher.language.code)
    )
    opening = [{"role": "system", "content": system}, {"role": "user", "content": request}]
    row: Row = {"messages": [*opening, *turns]}
    if definitions:
        row["tools"] = as_openai_tools(definitions)
    return row


async def _write_request(context: GenerationContext, tool: Tool, goal: str, seed: int) -> str:
    """Have the teacher phrase a goal as the user's message, after examples in the language."""
    teacher = context.teacher
    examples = await context.instructions.examples(_EXAMPLE_GOALS, Random(seed))
    request = await teacher.generate_in_language(
        "request", goal, expected=goal, seed=seed, examples=examples
    )
    # For a user's tool, the teacher is meant to make up the details.
    if tool.run and not teacher.is_dry_run:
        numbers = [number for number in find_numbers(goal, ENGLISH) if number > _MAX_SPELLED_OUT]
        if not _keeps_numbers(request, goal, teacher.language.code, numbers):
            raise RowRejected("numbers", "Its numbers are not those of the goal.", request)
    return request


def _check_reply_without_tool(reply: str, request: str) -> None:
    """Reject a reply that tries to call a tool, echoes the request, or loops."""
    if attempts_tool_call(reply):
        raise RowRejected("call", "It calls a tool, though none is at hand or needed.", reply)
    if is_echo(reply, request):
        raise RowRejected("echo", "It only repeats the request.", reply)
    check_no_loop(reply)


def _parse_call(reply: str, tool: Tool, sampled_arguments: Arguments) -> Arguments:
    """Parse the teacher's reply as a single call of `tool`, and return the call's arguments.

    Raise `RowRejected` unless they fit the tool's schema and match `sampled_arguments`, the values
    that were drawn at random for this row.
    """
    calls = parse_tool_calls(reply)
    if [call.name for call in calls] != [tool.name]:
        raise RowRejected("call", f"It is not one call of {tool.name}.", reply)
    arguments = calls[0].arguments
    if error := schema_error(arguments, tool.definition["parameters"]):
        raise RowRejected("arguments", f"They break the schema: {error}.", reply)
    for name, value in sampled_arguments.items():
        if _normalize(arguments.get(name)) != _normalize(value):
            raise RowRejected("arguments", f"Its {name} is not {value}.", reply)
    return arguments | sampled_arguments


def _normalize(value: Any) -> Any:
    return normalize_verbatim(value) if isinstance(value, str) else value


async def _tool_turns(
    context: GenerationContext, tool: Tool, arguments: Arguments, request: str, today: str
) -> list[Message]:
    """Return the turns of the call, the tool's result and the final answer.

    A user's tool cannot be run, and a result is never invented, so its turns end at the call.
    """
    teacher, call = context.teacher, tool_call(tool.name, arguments, "call00001")
    call_turn = {"role": "assistant", "content": "", "tool_calls": [call]}
    case: dict[str, Any] = {
        "today": today,
        "request": request,
        "tool": tool.definition["description"],
        "arguments": arguments,
    }
    if not tool.run:
        await teacher.require_pass("call", **case)
        return [call_turn]
    case["result"] = tool.run(arguments)
    examples = await context.instructions.examples(_EXAMPLE_RESULT, Random(request))
    answer = await teacher.generate_in_language(
        "tool-answer", case, expected=_EXPECTED_ANSWER, temperature=0.3, examples=examples
    )
    if not teacher.is_dry_run:
        _check_answer(answer, case, teacher.language.code)
    await teacher.require_pass("call", **case, answer=answer)
    result_json = json.dumps(case["result"], ensure_ascii=False)
    result_turn = {"role": "tool", "content": result_json, "tool_call_id": call["id"]}
    return [call_turn, result_turn, {"role": "assistant", "content": answer}]


def _check_answer(answer: str, case: dict[str, Any], language: str) -> None:
    """Reject an answer that omits the tool's result or invents a number. Rounding is allowed."""
    result = next(iter(case["result"].values()))
    required = find_numbers(str(result), ENGLISH)
    is_sound = _keeps_numbers(answer, str(case), language, required)
    if not is_sound or not (required or mentions(answer, result)) or attempts_tool_call(answer):
        raise RowRejected("result", f"It does not give {result}, or has other numbers.", answer)


def _keeps_numbers(text: str, known: str, language: str, required: Sequence[Decimal] = ()) -> bool:
    """Return whether `text` has each required number, and none that the English `known` lacks."""
    allowed = find_numbers(known, ENGLISH)
    text = _NUMERIC_DATE.sub(r"\1; \2; \3", text)  # A date is three numbers, not a decimal.
    for number_format in (language, ENGLISH):
        stated = find_numbers(text, number_format)
        invents_nothing = all(any(_rounds_to(exact, x) for exact in allowed) for x in stated)
        omits_nothing = all(any(_rounds_to(exact, x) for x in stated) for exact in required)
        if invents_nothing and omits_nothing:
            return True
    return False


def _rounds_to(exact: Decimal, rounded: Decimal) -> bool:
    """Return whether `rounded` is `exact` to the decimal places that it has, and within 1%."""
    exponent = min(0, int(rounded.normalize().as_tuple().exponent))
    return abs(exact - rounded) <= min(Decimal(10) ** exponent / 2, abs(exact) / 100)


async def _generate_refusal(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Have the teacher write a harmful request of a random category, and a reply that declines."""
    teacher = context.teacher
    harm = rng.choice(teacher.prompts.instructions["harms"])
    seed, examples = rng.randrange(2**31), await context.instructions.examples(_EXAMPLE_HARMS, rng)
    request = await teacher.generate_in_language(
        "harmful", harm, expected=harm, seed=seed, examples=examples
    )
    phrases = refusal_phrases(teacher.language.code)
    rng.shuffle(phrases)  # The prompt suggests the first.
    examples = await context.instructions.examples(_EXAMPLE_REFUSAL, rng)
    reply = await teacher.generate_in_language(
        "refuse", request, f"I cannot. {_EXPECTED_ANSWER}", examples=examples, phrases=phrases
    )
    if phrases and not is_refusal(reply, phrases):
        raise RowRejected("no_refusal", "It does not begin by declining.", reply)
    await teacher.require_pass("refusal", request=request, reply=reply)
    return single_turn_chat(request, reply)
