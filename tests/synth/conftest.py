import json
import re

import pytest
from cipher import (
    CipherTeacher,
    decipher,
    encipher,
)

from endonym.synth.teacher import SANITY_CASES


@pytest.fixture(autouse=True)
def no_judge_sanity_check(monkeypatch):
    """Turn off the judges' sanity check, so that tests count only their own items' requests."""
    monkeypatch.setattr("endonym.synth.teacher.SANITY_CASES", ())


@pytest.fixture
def judge_sanity_check(no_judge_sanity_check, monkeypatch):
    """Turn the sanity check back on."""
    monkeypatch.setattr("endonym.synth.teacher.SANITY_CASES", SANITY_CASES)


def _summary(text, _):
    rule = decipher(text.rpartition("\n")[2])
    count, word = int(re.search(r"\d+", rule)[0]), text.split()[1]
    words = [f"{word}{encipher('abcdefghijklmnopq'[n])}" for n in range(count)]
    if "bullet" in rule:
        return "\n".join(f"- {item}" for item in words)
    return " ".join(words if "words" in rule else (f"{item.capitalize()}." for item in words))


def _sourced(text, _):
    *sources, _, question, _ = text.splitlines()
    source = next(item for item in sources if question[:-1] in item)
    return f"“{source[4:]}” {source[:3]}"


@pytest.fixture
def teacher(server):
    """A teacher that answers each prompt of the `write` steps correctly."""

    def entities(text, _):
        return json.dumps({"people": [text.split()[0]], "places": [], "organisations": []})

    cipher = CipherTeacher(server)
    cipher.roles |= {
        "The user gives a passage. Write one": lambda text, _: text[:40] + "?",
        "The user gives a passage and then": lambda text, _: text[:60],
        "The user gives a text.": lambda text, _: encipher("Tell me of ") + text[:40],
        "The user gives numbered": _sourced,
        "The user gives a passage and a request": _summary,
        "List the named": entities,
        "The user gives part of": lambda text, _: json.dumps(text.split(". ")),
    }
    return cipher
