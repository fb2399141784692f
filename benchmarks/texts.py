"""Build a large benchmark corpus from a small real one, with planted near duplicates."""

import gzip
import random
import re
import sys
from collections import deque
from pathlib import Path

import orjson

_SENTENCE = re.compile(r"(?<=[.!?։:।])\s+|\n\n")


def sentences_by_language(corpus: Path) -> dict[str, list[str]]:
    """Return the distinct sentences of each language in `corpus/LANGUAGE/*.jsonl.gz`."""
    by_language: dict[str, dict[str, None]] = {}
    for path in sorted(corpus.glob("*/*.jsonl.gz")):
        if "garbled" in path.name:
            continue
        with gzip.open(path) as lines:
            texts = [orjson.loads(line)["text"] for line in lines]
        sentences = (s.strip() for text in texts for s in _SENTENCE.split(text))
        by_language.setdefault(path.parent.name, {}).update(
            {s: None for s in sentences if 30 < len(s) < 600}
        )
    return {language: list(sentences) for language, sentences in by_language.items()}


def write_mixed(corpus: Path, path: Path, size: int, copies: float = 0.2) -> None:
    """Write `size` bytes of JSONL. Each document is 4 to 40 real sentences of one language.

    The fraction `copies` are near duplicates with up to 5% of their words replaced, so their
    similarities fall on both sides of the default threshold of 0.72.
    """
    pools = sentences_by_language(corpus)
    weights = [sum(len(sentence.encode()) for sentence in pool) for pool in pools.values()]
    rng = random.Random(0)
    recent: deque[tuple[str, str]] = deque(maxlen=50_000)
    with path.open("wb") as file:
        number = 0
        while file.tell() < size:
            if recent and rng.random() < copies:
                language, text = rng.choice(recent)
                words = text.split(" ")
                for _ in range(round(rng.uniform(0, 0.05) * len(words))):
                    words[rng.randrange(len(words))] = rng.choice(words)
                text = " ".join(words)
            else:
                (language,) = rng.choices(list(pools), weights)
                text = " ".join(rng.choices(pools[language], k=rng.randint(4, 40)))
                recent.append((language, text))
            row = {"id": str(number), "text": text, "language": language, "source": language}
            file.write(orjson.dumps(row) + b"\n")
            number += 1


if __name__ == "__main__":
    write_mixed(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
