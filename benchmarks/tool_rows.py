"""Generate Irish and English tool-calling conversations without a teacher model.

    python benchmarks/tool_rows.py COUNT > rows.jsonl

The templates, in tool_rows.toml, are model-written. Their tools and requests differ from those of
the `tool-contract` task, so that task stays held out.
"""

import json
import string
import sys
import tomllib
from pathlib import Path
from random import Random
from typing import Any

from endonym.data.chat_formats import tool_call

TEMPLATES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def tool_definition(line: str) -> dict[str, Any]:
    """Return the JSON-schema tool definition for a line of the templates' `tools`."""
    name, description, parameters, *_ = line.split("|")
    kinds = dict(pair.split("=") for pair in parameters.split())
    types = {n: {"type": "integer" if k == "number" else "string"} for n, k in kinds.items()}
    schema = {"type": "object", "required": list(kinds), "properties": types}
    return {"name": name, "description": description, "parameters": schema}


def random_value(kind: str, rng: Random) -> str | int:
    """Return a value for a parameter of this kind."""
    if kind == "number":
        return rng.randint(2, 98)
    if kind == "code":
        return "".join(rng.sample(string.ascii_uppercase, 2)) + str(rng.randint(10, 99_999))
    return rng.choice(TEMPLATES["values"][kind])


def random_conversation(rng: Random) -> dict[str, Any]:
    """Return one random conversation, in one of the four tool-use conditions."""
    (kind,) = rng.choices(["fits", "none-fits", "not-needed", "no-manifest"], [5, 4, 2, 2])
    english = rng.random() < 0.3
    tool, *others = rng.sample(TEMPLATES["tools"], rng.randint(2, 5))
    name, _, parameters, *irish_requests, english_request = tool.split("|")
    pairs = (pair.split("=") for pair in parameters.split())
    arguments = {parameter: random_value(values, rng) for parameter, values in pairs}
    request = (english_request if english else rng.choice(irish_requests)).format(**arguments)
    reply = {"content": TEMPLATES["refusals"][english]}
    if kind == "fits":  # It replaces a tool, so that the number of tools is no clue.
        others[rng.randrange(len(others))] = tool
        reply = {"tool_calls": [tool_call(name, arguments)]}
    elif kind == "not-needed" or (kind == "no-manifest" and rng.random() < 0.3):
        request, reply["content"] = rng.choice(TEMPLATES["questions"]).split("|")[2 * english :][:2]
    return {
        "kind": kind,
        "language": "eng" if english else "gle",
        "messages": [{"role": "user", "content": request}, {"role": "assistant", **reply}],
        "tools": [] if kind == "no-manifest" else list(map(tool_definition, others)),
    }


if __name__ == "__main__":
    rng = Random(0)
    for _ in range(int(sys.argv[1])):
        print(json.dumps(random_conversation(rng), ensure_ascii=False))
