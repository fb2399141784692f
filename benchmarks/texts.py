"""Builds a large corpus out of a small real one, with planted near copies."""

import gzip
import random
import re
import sys
from collections import deque
from pathlib import Path

import orjson

_SENTENCE = re.compile(r"(?<=[.!?։:।])\s+|\n\n")


def sentences_by_language(corpus: Path) -> dict[str, list[str]]:
    """The distinct sentences under `corpus/LANGUAGE/*.jsonl.gz`."""
    found: dict[str, dict[str, None]] = {}
    for path in sorted(corpus.glob("*/*.jsonl.gz")):
        if "garbled" in path.name:
            continue
        with gzip.open(path) as lines:
            texts = [orjson.loads(line)["text"] for line in lines]
        sentences = (s.strip() for text in texts for s in _SENTENCE.split(text))
        found.setdefault(path.parent.name, {}).update(
            {s: None for s in sentences if 30 < len(s) < 600}
        )
    return {language: list(sentences) for language, sentences in found.items()}


def write_mixed(corpus: Path, path: Path, size: int, copies: float = 0.2) -> None:
    """JSONL of `size` bytes. A document is 4 to 40 real sentences of one language.

    A copy has up to 5% of its words replaced, so similarities fall on both sides of 0.72.
    """
    pools = sentences_by_language(corpus)
    weights = [sum(len(sentence.encode()) for sentence in pool) for pool in pools.values()]
    chance = random.Random(0)
    recent: deque[tuple[str, str]] = deque(maxlen=50_000)
    with path.open("wb") as file:
        number = 0
        while file.tell() < size:
            if recent and chance.random() < copies:
                language, text = chance.choice(recent)
                words = text.split(" ")
                for _ in range(round(chance.uniform(0, 0.05) * len(words))):
                    words[chance.randrange(len(words))] = chance.choice(words)
                text = " ".join(words)
            else:
                (language,) = chance.choices(list(pools), weights)
                text = " ".join(chance.choices(pools[language], k=chance.randint(4, 40)))
                recent.append((language, text))
            row = {"id": str(number), "text": text, "language": language, "source": language}
            file.write(orjson.dumps(row) + b"\n")
            number += 1


if __name__ == "__main__":
    write_mixed(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
