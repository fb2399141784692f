"""`mix`: the final set of rows, gated together and audited."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice, pairwise

from endonym.checks.answers import mentions
from endonym.checks.tools import schema_fault
from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of, is_chat
from endonym.data.conversations import exchange
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import distinct_names
from endonym.synth.filters.language import Tongue
from endonym.synth.filters.rows import Gates, check_replies
from endonym.synth.output import Ledger, Made
from endonym.synth.rows import Fields, Rejected, about
from endonym.synth.steps import MixRows
from endonym.synth.translate.math import Problem
from endonym.text.languages import language_code

_LONGEST_GREETING = 40  # characters. A greeting may be answered with itself.
_CARRIED = ("document", "teacher", "original")
_FACETS = ("kind", "language", "source", "license")


def mix(step: MixRows, job: Job) -> Outcome:
    tongue = Tongue(step.language, job)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    with closing(Gates(step, job)) as gates:
        ledger = Ledger(job, gates)
        for row in ledger.write(_checked(row, tongue) for row in _rows(step, job)):
            size = sum(len(t["content"]) for t in row["messages"] if t["role"] == "assistant")
            for facet in _FACETS:
                counts[facet][row[facet]] += 1
                sizes[facet][row[facet]] += size
    if not ledger.tally.read:
        raise UserError("There are no rows to mix.")
    outcome = ledger.outcome(step, tongue)
    for facet in _FACETS:
        total = max(1, sizes[facet].total())
        rows = [[name, n, sizes[facet][name] / total] for name, n in counts[facet].most_common()]
        columns = [facet, "rows", "share of the replies' text"]
        outcome.tables.append(Table.of_largest(f"By {facet}", columns, rows))
    return outcome


def _rows(step: MixRows, job: Job) -> Iterator[Fields]:
    """A problem becomes a conversation."""
    for name, source in zip(distinct_names(job.sources["rows"]), job.sources["rows"], strict=True):
        for number, (place, fields) in enumerate(islice(read_rows(source), step.most), 1):
            try:
                if fields.get("kind") == "benchmark":
                    raise ValueError("this is a test item, and a mix is for training")
                chat = chat_of(fields) if is_chat(fields) else _as_chat(Problem.of(fields))
                language = language_code(str(fields.get("language", step.language)))
            except ValueError as error:
                raise UserError(f"{place}: {str(error).rstrip('.')}.") from None
            row = about(fields, name, number, step.license) | {"language": language}
            row |= {
                "id": f"{name}/{fields.get('id', number)}",
                "kind": str(fields.get("kind", name)),
            }
            yield row | {key: fields[key] for key in _CARRIED if key in fields} | chat


def _as_chat(problem: Problem) -> Fields:
    fields = problem.fields()
    ending = "" if mentions(fields["solution"], problem.answer) else f"\n{problem.answer}"
    return exchange(fields["question"], fields["solution"] + ending)


def _checked(row: Fields, tongue: Tongue) -> Made:
    try:
        replies = [turn for turn in row["messages"] if turn["role"] == "assistant"]
        if not replies or not all(one["content"].strip() or "tool_calls" in one for one in replies):
            raise Rejected("empty", "A reply is missing or empty.")
        for asked, reply in pairwise(row["messages"]):
            said = reply["content"].strip()
            is_copy = reply["role"] == "assistant" and said == asked["content"].strip()
            if is_copy and asked["role"] == "user" and len(said) > _LONGEST_GREETING:
                raise Rejected("echo", "It only repeats the request.", said)
        declared = {tool["function"]["name"]: tool["function"] for tool in row.get("tools", ())}
        for call in (call["function"] for turn in replies for call in turn.get("tool_calls", ())):
            if not (tool := declared.get(call["name"])):
                raise Rejected("call", f"It calls {call['name']}, which it does not declare.")
            if fault := schema_fault(json.loads(call["arguments"]), tool["parameters"]):
                raise Rejected("arguments", f"They break the schema: {fault}.")
        check_replies(row, tongue)
    except Rejected as fault:
        return Made(row, fault)
    return Made(row, None)
