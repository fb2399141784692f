"""Rows that teach exactness. A script makes those that it can, and checks those that it cannot."""

import json
from random import Random

from endonym.checks.citation_sources import numbered, telling_word
from endonym.checks.format_rules import (
    as_written,
    citations,
    count_bullets,
    json_values,
    length_in,
    quotes_truly,
)
from endonym.client.scheduler import Errand
from endonym.data.conversations import exchange
from endonym.synth.generate.driver import Desk, Passage, Writer, one_sentence, prose_of
from endonym.synth.rows import Fields, Rejected, at_hand
from endonym.text.char_folding import is_unspaced
from endonym.text.sentences import sentences

_ENTITIES = ("people", "places", "organisations")


def cite(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    sources = _shuffled(passage, chance)
    at, word = _telling(sources, chance)
    request = yield from desk.wordings.one("cite", chance, word=word)
    return exchange(f"{numbered(sources)}\n\n{request}", f"[{at + 1}]")


def quote(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    some = sentences(passage.text)
    at, word = _telling(some, chance)
    request = yield from desk.wordings.one("quote", chance, word=word)
    return exchange(f"{passage.text}\n\n{request}", some[at])


def format_(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    some = sentences(passage.text)
    count, words = chance.randint(2, len(some)), chance.randint(3, 6)
    start = " ".join(some[0].split()[:words])
    replies = {
        "bullets": (count, "\n".join(f"- {sentence}" for sentence in some[:count])),
        "numbered": (count, "\n".join(f"{n}. {one}" for n, one in enumerate(some[:count], 1))),
        "json_list": (count, json.dumps(some[:count], ensure_ascii=False)),
    }
    if not is_unspaced(start) and length_in(start, "words") == words:
        replies["first_words"] = words, start
    rule = chance.choice(list(replies))
    request = yield from desk.wordings.one(rule, chance, count=replies[rule][0])
    return exchange(f"{passage.text}\n\n{request}", replies[rule][1])


def continue_(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    """With no teacher, only this has a turn in the language answered freely in the language."""
    first = sentences(passage.text)[0]
    return at_hand(exchange(first, passage.text.removeprefix(first).strip()))


def mend(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    text = passage.text
    faults = list(desk.puzzles.slips(text, chance))
    if not faults:
        raise Rejected("passage", "No sure error could be planted in it.", text)
    fault = chance.choice(sorted({slip[0] for slip in faults}))
    _, start, end, wrong = chance.choice([slip for slip in faults if slip[0] == fault])
    request = yield from desk.wordings.one("mend", chance)
    why = yield from desk.wordings.reply(fault, chance, wrong=wrong, right=text[start:end])
    why = why or f"“{wrong}” → “{text[start:end]}”"
    return exchange(f"{request}\n\n{text[:start]}{wrong}{text[end:]}", f"{text}\n\n{why}")


def sourced(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    teacher, sources = desk.teacher, _shuffled(passage, chance)
    at = chance.randrange(len(sources))
    question = yield from teacher.speak("question", sources[at], sources[at][:80])
    rule = yield from desk.wordings.one("sourced", chance)
    request = f"{numbered(sources)}\n\n{question}\n{rule}"
    answer = yield from teacher.speak(
        "sourced", request, f"“{sources[at]}” [{at + 1}]", temperature=0
    )
    if set(citations(answer)) != {str(at + 1)}:
        raise Rejected("citation", f"It does not cite source {at + 1} alone.", answer)
    if not teacher.estimate and not quotes_truly(answer, sources[at]):
        raise Rejected("quote", "It has no quotation, or one that the source has not.", answer)
    yield from teacher.vet("grounding", passage=sources[at], question=question, answer=answer)
    return exchange(request, answer)


def summary(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    units = ["bullets", "sentences"] + ["words"] * (not is_unspaced(passage.text))
    unit = chance.choice(units)
    count = chance.randint(*{"bullets": (2, 4), "sentences": (1, 2), "words": (6, 15)}[unit])
    rule = yield from desk.wordings.one(f"summary_{unit}", chance, count=count)
    request = f"{passage.text}\n\n{rule}"
    reply = yield from desk.teacher.speak("summary", request, passage.text[:200], temperature=0.3)
    found = (
        {length_in(reply, "lines"), count_bullets(reply)}
        if unit == "bullets"
        else {length_in(reply, unit)}
    )
    if found != {count} and not desk.teacher.estimate:
        raise Rejected("form", f"It is not exactly {count} {unit}.", reply)
    yield from desk.teacher.vet("grounding", passage=passage.text, question=rule, answer=reply)
    return exchange(request, reply)


def entities(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    empty = json.dumps({kind: [] for kind in _ENTITIES})
    reply = yield from desk.teacher.write("entities", passage.text, empty, form=empty)
    found = next(json_values(reply), None)
    if not isinstance(found, dict) or found.keys() != set(_ENTITIES):
        raise Rejected("form", f"It is not JSON of the form {empty}.", reply)
    for names in found.values():
        if not isinstance(names, list) or not all(type(n) is str and n.strip() for n in names):
            raise Rejected("form", "Its values are not lists of names.", reply)
        for name in (name for name in names if as_written(name) not in as_written(passage.text)):
            raise Rejected("quote", "It lists a name that the passage has not.", name)
    found = {kind: list(dict.fromkeys(found[kind])) for kind in _ENTITIES}
    yield from desk.teacher.vet("entities", passage=passage.text, entities=found)
    request = yield from desk.wordings.one("entities", chance, form=empty)
    return exchange(f"{passage.text}\n\n{request}", json.dumps(found, ensure_ascii=False))


def _shuffled(passage: Passage, chance: Random) -> list[str]:
    some = sentences(passage.text)
    return chance.sample(some, min(len(some), 6))


def _telling(some: list[str], chance: Random) -> tuple[int, str]:
    """One of the sentences, and a long word that no other holds, even as a part of one."""
    for at in chance.sample(range(len(some)), len(some)):
        if word := telling_word(some, at):
            return at, word
    raise Rejected("passage", "No word tells its sentences apart.", " ".join(some))


_SEVERAL = "three sentences in a row"
WRITERS = {
    "cite": Writer(prose_of(3), cite, _SEVERAL),
    "quote": Writer(prose_of(3), quote, _SEVERAL),
    "format": Writer(prose_of(3), format_, _SEVERAL),
    "continue": Writer(prose_of(2), continue_, "two sentences in a row"),
    "mend": Writer(one_sentence, mend, "whole sentences"),
    "sourced": Writer(prose_of(3), sourced, _SEVERAL),
    "summary": Writer(prose_of(3), summary, _SEVERAL),
    "entities": Writer(prose_of(1), entities, "whole sentences"),
}
