"""Conversations that a teacher writes from a real passage, and that a judge passes or fails."""

import re
from itertools import cycle, pairwise
from random import Random

import orjson

from endonym.checks.format_rules import as_written, json_values
from endonym.checks.loops import PARTLY
from endonym.client.scheduler import Errand
from endonym.data.conversations import exchange
from endonym.synth.filters.language import ENGLISH
from endonym.synth.filters.rows import loop_in
from endonym.synth.generate.driver import Desk, Passage, Writer, one_sentence, prose_of, transcript
from endonym.synth.rows import Fields, Rejected
from endonym.synth.teacher import check_no_loop
from endonym.synth.translate.placeholders import Masked
from endonym.synth.translate.retry import check_meaning
from endonym.text.sentences import sentences

_SPEAKER = re.compile(r"(?m)^[^\W\d][\w .'’-]{0,29}?[:：՝][ \t]+")


def grounded(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    teacher, text = desk.teacher, passage.text
    question = yield from teacher.speak("question", text, text[:80])
    request = f"{text}\n\n{question}"
    answer = yield from teacher.speak("grounded", request, text[:200], temperature=0.3)
    yield from teacher.vet("grounding", passage=text, question=question, answer=answer)
    return exchange(request, answer)


def backtranslated(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    """The answer is real text, and only its prompt is the teacher's."""
    request = yield from desk.teacher.speak("backtranslate", passage.text, passage.text[:100])
    yield from desk.teacher.vet("reply", request=request, reply=passage.text)
    return exchange(request, passage.text)


def segments(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    """The teacher only translates into English, so that the language's side is always real."""
    teacher, english = desk.teacher, passage.english
    if not english:
        masked = Masked.of([passage.text])
        reply = yield from teacher.write("into-english", masked.text(), masked.text())
        (english,) = masked.like(reply).restored()
        if not teacher.estimate and not loop_in(passage.text, PARTLY):
            check_no_loop(english)
    if not teacher.estimate:
        teacher.tongue.check(english, ENGLISH)
        if as_written(english) == as_written(passage.text):
            raise Rejected("language", "It was not translated.", english)
    yield from check_meaning(teacher, [english], [passage.text])
    if chance.random() < 2 / 3:
        request = yield from desk.wordings.one("into_language", chance)
        return exchange(f"{request}\n\n{english}", passage.text)
    request = yield from desk.wordings.one("into_english", chance)
    return exchange(f"{request}\n\n{passage.text}", english) | {"language": ENGLISH}


def dialogues(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    """Every word is the transcript's. Where it names no speakers, the teacher finds the turns."""
    turns = _by_speaker(passage.text)
    if not turns:
        likely = orjson.dumps(sentences(passage.text)).decode()
        reply = yield from desk.teacher.write("turns", passage.text, likely)
        turns = _true_to(next(json_values(reply), None), passage.text, reply)
    turns = turns[: len(turns) // 2 * 2]
    yield from desk.teacher.vet("dialogue", turns=turns)
    roles = zip(cycle(("user", "assistant")), turns)
    return {"messages": [{"role": role, "content": turn} for role, turn in roles]}


def _by_speaker(text: str) -> list[str]:
    """Lines such as `Siân: ...`, if somebody speaks twice. One speaker's run is one turn."""
    starts = list(_SPEAKER.finditer(text))
    if not 2 <= len({start[0].strip() for start in starts}) < len(starts):
        return []
    turns: list[str] = []
    ends = [start.start() for start in starts[1:]] + [len(text)]
    for (before, start), end in zip(pairwise([None, *starts]), ends, strict=True):
        assert start
        said = " ".join(text[start.end() : end].split())
        again = before and before[0].strip() == start[0].strip()
        turns.append(f"{turns.pop()} {said}" if again else said)
    return turns


def _true_to(turns: object, text: str, reply: str) -> list[str]:
    if not isinstance(turns, list) or len(turns) < 2 or not all(type(t) is str for t in turns):
        raise Rejected("form", "It is not a JSON list of two turns or more.", reply)
    rest = as_written(text)
    for turn in turns:
        if not turn.strip() or as_written(turn) not in rest:
            raise Rejected("quote", "A turn is not the transcript's next words.", turn)
        rest = rest.partition(as_written(turn))[2]
    return [turn.strip() for turn in turns]


def replay(desk: Desk, passage: Passage, chance: Random) -> Errand[Fields]:
    """The stock model's own answers, which keep it as it was. The passage only gives a topic."""
    teacher = desk.teacher
    request = yield from teacher.speak("topic", passage.text, passage.text[:100])
    reply = yield from teacher.speak("assistant", request, passage.text, today="")
    yield from teacher.vet("reply", request=request, reply=reply)
    return exchange(request, reply)


WRITERS = {
    "grounded": Writer(prose_of(2), grounded, "two sentences in a row"),
    "backtranslated": Writer(prose_of(2), backtranslated, "two sentences in a row"),
    "segments": Writer(one_sentence, segments, "whole sentences"),
    "dialogues": Writer(transcript, dialogues, "four lines or sentences in a row"),
    "replay": Writer(prose_of(1), replay, "whole sentences"),
}
