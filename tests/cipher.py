"""A teacher for tests. Its Armenian is English in Armenian letters, so it can be read back."""

import json
import re
import string
from collections import Counter

_ARMENIAN = "աբգդեզէըթժիլխծկհձղճմյնշոչպ"
_THERE = str.maketrans(string.ascii_letters, _ARMENIAN + _ARMENIAN.upper())
_BACK = {there: here for here, there in _THERE.items()}


def encipher(text):
    parts = re.split(r"(⟦\w+⟧)", text)
    parts[::2] = [part.translate(_THERE) for part in parts[::2]]
    return "".join(parts)


def decipher(text):
    return text.translate(_BACK)


def squeezed(text):
    return "".join(decipher(text).split())


class Cipher:
    """It solves only the questions that it knows, and passes only exact translations."""

    def __init__(self, server, answers=()):
        self.answers = {squeezed(question): answer for question, answer in dict(answers).items()}
        self.spoil = lambda translation, request: translation
        self.asked = Counter()
        self.roles = {"Translate": self.translate, "Solve": self.solve, "You check": self.judge}
        server.respond = self.respond

    def respond(self, request):
        if request["messages"][-1]["content"].endswith("Say OK."):  # a check of the server
            return "OK"
        system, said = (message["content"] for message in request["messages"])
        role = next(opening for opening in self.roles if system.startswith(opening))
        self.asked[role] += 1
        return self.roles[role](said, request)

    def translate(self, said, request):
        if "into English" in request["messages"][0]["content"]:
            return decipher(said)
        return self.spoil(encipher(said), request)

    def solve(self, said, request):
        answer = self.answers.get(squeezed(said), "-1")
        is_letter = "letter" in request["messages"][0]["content"]
        return f"Answer: {answer}" if is_letter else f"So it is $\\boxed{{{answer}}}$"

    def judge(self, said, request):
        case = json.loads(said)
        if "attempt" in case:
            holds = case["right answer"] in case["attempt"]
        elif "request" in case:
            holds = case["request"] != case.get("reply")
        else:
            sides = [list(map(squeezed, case.get(side, ()))) for side in ("english", "translation")]
            holds = sides[0] == sides[1] and "WRONG" not in decipher(said)
        return f"JUDGE SAYS so. Verdict: {'PASS' if holds else 'FAIL'}"


def rows_of(artifact, name="data"):
    return [json.loads(line) for line in (artifact / f"{name}.jsonl").read_bytes().splitlines()]


def reasons(artifact):
    return {row["id"]: row["reason"] for row in rows_of(artifact, "rejected")}
