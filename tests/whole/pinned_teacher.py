"""The scripted teacher of pinned.toml. It makes some mistakes, so that rows are rejected too."""

import json
import math
import re
from zlib import crc32

from cipher import Cipher, decipher, encipher
from pinned_inputs import PROBLEMS

_TOOLS = {"prime": "prime_factors", "Roman": "roman_numeral", "book": "book"}


class Teacher(Cipher):
    def __init__(self, server):
        super().__init__(server, {row["question"]: row["answer"][-3:] for row in PROBLEMS[:-2]})
        self.spoil = lambda text, _: text.replace("⟦N1⟧", "") if encipher("cafe") in text else text
        self.roles |= {
            "The user gives a passage. Write one": lambda said, _: said[:40] + "?",
            "The user gives a passage and then": _answer,
            "The user gives a text.": lambda said, _: encipher("Tell me of ") + said[:40],
            "The user gives numbered": _citation,
            "The user gives a passage and a request": _summary,
            "List the named": _entities,
            "The user gives part of": lambda said, _: json.dumps(said.split(". ")),
            "The user describes": lambda said, _: encipher(re.sub(r"\{.*\}", "book", said)),
            "The user gives a text, only": lambda said, _: said[:30],
            "You are a helpful": _assistant,
            "A tool was run": _tool_reply,
        }

    def respond(self, request):
        messages = request["messages"]
        said = messages[-1]["content"]
        if request.get("top_logprobs"):
            return _grade(said)
        if len(messages) == 2 and messages[0]["content"].startswith(tuple(self.roles)):
            return super().respond(request)
        if number := re.search(r"Mair has (\d)", said):  # as a model that is evaluated
            return f"The answer is {100 + int(number[1]) % 6}."
        return "OK" if said.endswith("Say OK.") else said[-40:]


def _grade(said):
    digits = {"1": 0.75, "0": 0.25} if "####" in said else {"4": 0.5, "5": 0.5}
    listed = [{"token": digit, "logprob": math.log(p)} for digit, p in digits.items()]
    return {"content": next(iter(digits)), "logprobs": {"content": [{"top_logprobs": listed}]}}


def _answer(said, _):
    return said[:60] + encipher(" WRONG") * (crc32(said.encode()) % 3 == 0)


def _citation(said, _):
    *sources, _, question, _ = said.splitlines()
    source = next(one for one in sources if question[:-1] in one)
    return f"“{source[4:]}” {source[:3]}"


def _summary(said, _):
    """Always a list, which is the wrong form for some requests."""
    count = int(re.search(r"\d+", said.rpartition("\n")[2])[0])
    return "\n".join(f"- {word}" for word in said.split()[:count])


def _entities(said, _):
    return json.dumps({"people": [said.split()[0]], "places": [], "organisations": []})


def _assistant(said, request):
    """It can call only a few of the tools."""
    name = next((name for word, name in _TOOLS.items() if word in decipher(said)), None)
    if name not in [tool["function"]["name"] for tool in request.get("tools", ())]:
        return encipher("I am not able to do that here.")
    number = re.search(r"\d+", said)
    arguments = {"number": int(number[0])} if number else {"who": "Անի"}
    return {"tool_calls": [{"function": {"name": name, "arguments": json.dumps(arguments)}}]}


def _tool_reply(said, _):
    result = next(iter(json.loads(said)["result"].values()))
    return encipher("The answer that you want is ") + str(result)
