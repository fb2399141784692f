"""`mix`: the final set of rows, gated together and audited."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from endonym.data.chats import chat_of, is_chat
from endonym.data.items import read_rows
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import distinct_names
from endonym.synth.gates import Gates, Tongue, check_replies
from endonym.synth.making import Ledger, Made
from endonym.synth.problems import Problem
from endonym.synth.rows import Fields, Rejected, about, exchange
from endonym.synth.steps import MixRows
from endonym.text.languages import language_code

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
            yield row | {key: fields[key] for key in ("teacher",) if key in fields} | chat


def _as_chat(problem: Problem) -> Fields:
    fields = problem.fields()
    ending = "" if problem.answer in fields["solution"] else f"\n{problem.answer}"
    return exchange(fields["question"], fields["solution"] + ending)


def _checked(row: Fields, tongue: Tongue) -> Made:
    try:
        if not any(
            t["role"] == "assistant" and (t["content"] or "tool_calls" in t)
            for t in row["messages"]
        ):
            raise Rejected("empty", "It has no reply.")
        declared = {tool["function"]["name"] for tool in row.get("tools", ())}
        for call in (call for turn in row["messages"] for call in turn.get("tool_calls", ())):
            if (name := call["function"]["name"]) not in declared:
                raise Rejected("call", f"It calls {name}, which it does not declare.")
        check_replies(row, tongue)
    except Rejected as fault:
        return Made(row, fault)
    return Made(row, None)
