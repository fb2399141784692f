"""Builds instruction-following items from real sentences. The instructions are in English."""

import random
from collections.abc import Callable

from endonym.checks.citation_sources import distinctive_word, format_numbered_sources
from endonym.text.cloze import ClozeGenerator, ItemFields

RowBuilder = Callable[[str], ItemFields | None]
"""Builds a task's row from a sentence, or returns None if the sentence is not suitable."""


def skill_row_builders(
    sentences: list[str], language: str, cloze_builder: ClozeGenerator, rng: random.Random
) -> dict[str, RowBuilder]:
    """Return a row builder for each skill, keyed by the name of its shipped task."""

    def with_distractors(sentence: str) -> tuple[list[str], str | None]:
        """Shuffle the sentence with three others, and find a word that only it has."""
        distractors = [other for other in rng.sample(sentences, 4) if other != sentence][:3]
        sources = rng.sample([sentence, *distractors], 4)
        return sources, distinctive_word(sources, sources.index(sentence))

    def quote(sentence: str) -> ItemFields | None:
        sources, word = with_distractors(sentence)
        if not word:
            return None
        instruction = f"Copy exactly the one line that has “{word}”, and no more."
        return {"prompt": "\n".join([*sources, "", instruction]), "quote": sentence}

    def cite(sentence: str) -> ItemFields | None:
        sources, word = with_distractors(sentence)
        if not word:
            return None
        instruction = (
            f"Which source has “{word}”? Cite only that one, by its number in square brackets."
        )
        return {
            "prompt": f"{format_numbered_sources(sources)}\n\n{instruction}",
            "sources": [sources.index(sentence) + 1],
        }

    def length(sentence: str) -> ItemFields:
        words = rng.randint(4, 12)
        return {
            "prompt": f"{sentence}\n\nSay this in {language}, in exactly {words} words.",
            "words": words,
        }

    def bullets(sentence: str) -> ItemFields:
        return {
            "prompt": f"{sentence}\n\nComment on this in {language}, in exactly 3 bullet points.",
            "bullets": 3,
        }

    def repair(sentence: str) -> ItemFields | None:
        pair = cloze_builder.corrupted(sentence)
        if not pair:
            return None
        return {"broken": pair["corrupted"], "text": sentence, "fault": pair["fault"]}

    def loops(sentence: str) -> ItemFields:
        return {"text": sentence}

    return {
        "quote": quote,
        "cite": cite,
        "length": length,
        "bullets": bullets,
        "repair": repair,
        "loops": loops,
    }
