"""Makes items for the skills out of real sentences. The instructions are in English."""

import random
from collections.abc import Callable

from endonym.checks.citation_sources import numbered, telling_word
from endonym.text.cloze import Puzzles, Row


def drills(
    sentences: list[str], language: str, puzzles: Puzzles, chance: random.Random
) -> dict[str, Callable[[str], Row | None]]:
    """For each shipped task, what makes its row from a sentence."""

    def among_others(sentence: str) -> tuple[list[str], str | None]:
        """Four sentences, and the longest word that only this one has."""
        some = [other for other in chance.sample(sentences, 4) if other != sentence][:3]
        some = chance.sample([sentence, *some], 4)
        return some, telling_word(some, some.index(sentence))

    def quote(sentence: str) -> Row | None:
        some, word = among_others(sentence)
        prompt = "\n".join(
            [*some, "", f"Copy exactly the one line that has “{word}”, and no more."]
        )
        return {"prompt": prompt, "quote": sentence} if word else None

    def cite(sentence: str) -> Row | None:
        some, word = among_others(sentence)
        asking = f"Which source has “{word}”? Cite only that one, by its number in square brackets."
        row = {"prompt": f"{numbered(some)}\n\n{asking}", "sources": [some.index(sentence) + 1]}
        return row if word else None

    def length(sentence: str) -> Row:
        words = chance.randint(4, 12)
        return {
            "prompt": f"{sentence}\n\nSay this in {language}, in exactly {words} words.",
            "words": words,
        }

    def bullets(sentence: str) -> Row:
        return {
            "prompt": f"{sentence}\n\nComment on this in {language}, in exactly 3 bullet points.",
            "bullets": 3,
        }

    def repair(sentence: str) -> Row | None:
        pair = puzzles.corrupted(sentence)
        return pair and {"broken": pair["corrupted"], "text": sentence, "fault": pair["fault"]}

    def loops(sentence: str) -> Row:
        return {"text": sentence}

    return {make.__name__: make for make in (quote, cite, length, bullets, repair, loops)}
