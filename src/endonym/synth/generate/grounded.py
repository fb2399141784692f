"""`write passages`: conversations that are made from a real passage, most of them by a teacher."""

import re
from itertools import cycle
from random import Random

import orjson

from endonym.checks.format_rules import extract_json_values, normalize_verbatim
from endonym.checks.loops import PROSE_LOOP_THRESHOLD
from endonym.data.conversations import single_turn_chat
from endonym.data.pairs import ENGLISH, OtherSide
from endonym.synth.filters.repetition import check_no_loop, loop_rejection
from endonym.synth.generate.driver import GenerationContext, RowGenerator
from endonym.synth.generate.headings import paragraph_openings, question_headings
from endonym.synth.generate.passages import (
    Passage,
    sentence_runs,
    sentences_or_pairs,
    transcript_chunks,
)
from endonym.synth.generate.reverse import generate_reverse
from endonym.synth.rows import Row, RowRejected, Skill
from endonym.synth.teacher import few_shot_turns
from endonym.synth.translate.placeholders import MaskedText
from endonym.synth.translate.retry import check_meaning
from endonym.text.sentences import split_sentences
from endonym.text.translation_prompt import translation_request

_SPEAKER_LABEL = re.compile(r"(?m)^[^\W\d][\w .'’-]{0,29}?[:：՝][ \t]+")
_TURN_EXAMPLES = (
    (
        "Welcome back. Have you farmed here for long? Forty years. And before that? I was at sea.",
        '["Have you farmed here for long?", "Forty years.", "And before that?", "I was at sea."]',
    ),
    ("We have built new roads. We have opened schools. Prices fell. There is more to do.", "[]"),
)
"""Few-shot examples, which are model-written. A model that cannot tell dialogue from prose follows
the last, so that one finds none."""


async def generate_grounded(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Have the teacher ask a question about the passage, and then answer it from the passage."""
    teacher, text = context.teacher, passage.text
    question = await teacher.generate_in_language("question", text, expected=text[:80])
    request = f"{text}\n\n{question}"
    answer = await teacher.generate_in_language(
        "grounded", request, expected=text[:200], temperature=0.3
    )
    await teacher.require_pass("grounding", passage=text, question=question, answer=answer)
    return single_turn_chat(request, answer)


async def generate_backtranslated(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Instruction backtranslation: the teacher writes a request that the real passage answers."""
    teacher, text = context.teacher, passage.text
    request = await teacher.generate_in_language("backtranslate", text, expected=text[:100])
    await teacher.require_pass("reply", request=request, reply=text)
    return single_turn_chat(request, text)


async def generate_heading(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Make a conversation of a real question heading and its answer. The teacher has no part."""
    question, _, answer = passage.text.partition("\n")
    return single_turn_chat(question, answer) | {"teacher": passage.teacher}


async def generate_segment(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Make a translation request from a pair or a sentence: into the language in two rows of three.

    A pair keeps its own other side. For a sentence, the teacher only translates into English, so
    the side in the language is always real text.
    """
    teacher, text = context.teacher, passage.text
    other = passage.other or OtherSide(await _translate_into_english(context, text))
    if not teacher.is_dry_run and normalize_verbatim(other.text) == normalize_verbatim(text):
        raise RowRejected("language", "It was not translated.", other.text)
    if not passage.other:
        await check_meaning(teacher, [other.text], [text])
    into_language = rng.random() < 2 / 3
    if other.machine_translated:  # Only the side that people wrote may be a reply.
        into_language = other.machine_translated == "other"
    name, source, target, code = "into_language", other.text, text, teacher.language.code
    if not into_language:
        name, source, target, code = "into_english", text, other.text, other.language
        teacher.language.allow(code)
    has_wording = teacher.can(Skill.WRITES) or name in teacher.prompts.custom_instruction_names
    if has_wording and other.language == ENGLISH:
        request = f"{await context.instructions.request(name, rng)}\n\n{source}"
    else:
        request = translation_request(source, code)
    row = single_turn_chat(request, target) | {"language": code}
    return row | {"teacher": passage.teacher} if passage.teacher else row


async def _translate_into_english(context: GenerationContext, text: str) -> str:
    teacher, masked = context.teacher, MaskedText.mask([text])
    reply = await teacher.translate(masked.text(), ENGLISH)
    (english,) = masked.parse_translation(reply).unmask()
    if not teacher.is_dry_run:
        if not loop_rejection(text, PROSE_LOOP_THRESHOLD):
            check_no_loop(english)
        teacher.language.check(english, ENGLISH)
    return english


async def generate_dialogue(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Turn a transcript into a conversation, word for word.

    If the transcript has no speaker labels, the teacher finds where the turns begin.
    """
    turns = _split_by_speaker(passage.text)
    if not turns:
        expected = orjson.dumps(split_sentences(passage.text)).decode()
        reply = await context.teacher.generate(
            "turns", passage.text, expected, examples=few_shot_turns(_TURN_EXAMPLES)
        )
        turns = _parse_turns(reply, passage.text)
    if len(turns) % 2:  # The assistant must have the last turn.
        turns.pop()
    await context.teacher.require_pass("dialogue", turns=turns)
    roles = cycle(("user", "assistant"))
    return {"messages": [{"role": next(roles), "content": turn} for turn in turns]}


def _split_by_speaker(text: str) -> list[str]:
    """Split at labels such as `Siân: `, joining consecutive lines of one speaker into one turn.

    Return no turns unless there are two speakers or more, and one of them speaks twice.
    """
    labels = list(_SPEAKER_LABEL.finditer(text))
    if not 2 <= len({label[0].strip() for label in labels}) < len(labels):
        return []
    turns: list[str] = []
    previous_speaker = None
    ends = [label.start() for label in labels[1:]] + [len(text)]
    for label, end in zip(labels, ends, strict=True):
        speaker, utterance = label[0].strip(), " ".join(text[label.end() : end].split())
        if speaker == previous_speaker:
            turns[-1] += f" {utterance}"
        else:
            turns.append(utterance)
        previous_speaker = speaker
    return turns


def _parse_turns(reply: str, transcript: str) -> list[str]:
    """Parse the teacher's JSON list of turns, which must quote the transcript in order."""
    turns = next(extract_json_values(reply), None)
    if turns == []:
        raise RowRejected("passage", "The teacher found no dialogue in it.", transcript)
    is_list_of_texts = isinstance(turns, list) and all(isinstance(turn, str) for turn in turns)
    if not turns or not is_list_of_texts or len(turns) < 2:
        raise RowRejected("form", "It is not a JSON list of two turns or more.", reply)
    remaining = normalize_verbatim(transcript)
    for turn in turns:
        if not turn.strip() or normalize_verbatim(turn) not in remaining:
            raise RowRejected("quote", "A turn is not the transcript's next words.", turn)
        remaining = remaining.partition(normalize_verbatim(turn))[2]
    return [turn.strip() for turn in turns]


async def generate_replay(context: GenerationContext, passage: Passage, rng: Random) -> Row:
    """Have the original model answer its own request, as replay data against forgetting.

    The passage only provides a topic.
    """
    teacher, text = context.teacher, passage.text
    request = await teacher.generate_in_language("topic", text, expected=text[:100])
    reply = await teacher.generate_in_language("assistant", request, expected=text, today="")
    await teacher.require_pass("reply", request=request, reply=reply)
    return single_turn_chat(request, reply)


_TWO_SENTENCES = "two sentences in a row"
GENERATORS = {
    "grounded": RowGenerator(sentence_runs(2), generate_grounded, _TWO_SENTENCES),
    "backtranslated": RowGenerator(
        sentence_runs(2), generate_backtranslated, _TWO_SENTENCES, needs_real_text=True
    ),
    "reverse": RowGenerator(
        paragraph_openings,
        generate_reverse,
        "paragraphs of prose",
        needs_real_text=True,
        skill=Skill.ASKS,
    ),
    "segments": RowGenerator(
        sentences_or_pairs,
        generate_segment,
        "translation pairs or complete sentences",
        skill=Skill.READS,
    ),
    "headings": RowGenerator(
        question_headings,
        generate_heading,
        "question headings with prose under them",
        is_optional=True,
        skill=Skill.NONE,
    ),
    "dialogues": RowGenerator(
        transcript_chunks, generate_dialogue, "four lines or sentences in a row"
    ),
    "replay": RowGenerator(sentence_runs(1), generate_replay, "complete sentences"),
}
