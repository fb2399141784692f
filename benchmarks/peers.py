"""The baselines for the corpus benchmarks: other tools, configured for speed, reading JSONL.

python benchmarks/peers.py FUNCTION ARGUMENT...
"""

import gzip
import re
import sys
import unicodedata
from itertools import islice
from pathlib import Path

import orjson


def rensa(source: str, out: str) -> None:
    """Deduplicate with rensa's batch interface: MinHash LSH with 14 bands of 8 hashes."""
    from rensa import RMinHash, RMinHashLSH

    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    word = re.compile(f"[\\w{marks}]+")

    def shingles(line: bytes) -> list[str]:
        words = word.findall(unicodedata.normalize("NFKC", orjson.loads(line)["text"]).lower())
        runs = zip(*(words[i:] for i in range(5)), strict=False)
        return list(map(" ".join, runs)) or [" ".join(words)]

    index, number = RMinHashLSH(0.72, 112, 14), 0
    with Path(source).open("rb") as lines, Path(out).open("wb") as kept:
        while batch := list(islice(lines, 100)):
            sketches = RMinHash.from_token_sets(list(map(shingles, batch)), 112, 42)
            for line, sketch in zip(batch, sketches, strict=True):
                if not index.query(sketch):
                    index.insert(number := number + 1, sketch)
                    kept.write(line)


def _split_at_spaces() -> object:
    """Return the fastest word tokenizer that datatrove accepts. Its own use spaCy or Stanza."""
    from datatrove.utils.word_tokenizers import WordTokenizer

    class AtSpaces(WordTokenizer):
        word_tokenize = staticmethod(str.split)
        sent_tokenize = staticmethod(str.splitlines)
        span_tokenize = None

    return AtSpaces()


def _run_datatrove(source: str, blocks: list[object], out: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    reader = JsonlReader(str(Path(source).parent), glob_pattern=Path(source).name)
    pipeline = [reader, *blocks, JsonlWriter(f"{out}/kept", compression=None)]
    LocalPipelineExecutor(pipeline, logging_dir=f"{out}/logs", skip_completed=False).run()


def datatrove_decontaminate(source: str, out: str, splitter: str, *benchmarks: str) -> None:
    """Decontaminate with datatrove, using 13-grams.

    Its index builder needs lighteval, so the index is written here with datatrove's own functions.
    """
    import numpy as np
    from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
    from datatrove.utils.hashing import create_hash_func
    from datatrove.utils.text import ngrams, simplify_text

    language = _split_at_spaces() if splitter == "spaces" else splitter
    config = NGramsDecontConfig(n_grams=13)
    hash_ngram = create_hash_func(config.hash_config)
    (index := Path(out, "index")).mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(benchmarks):
        with (gzip.open if path.endswith(".gz") else open)(path, "rb") as lines:
            texts = [v for line in lines for v in orjson.loads(line).values() if isinstance(v, str)]
        runs = (run for text in texts for run in ngrams(simplify_text(text).split(), 13))
        hashes = np.array(list({hash_ngram(" ".join(run)) for run in runs}), np.uint64)
        hashes.tofile(index / f"{number}.index.hashes")
    _run_datatrove(source, [NGramsDecontFilter(str(index), config, language=language)], out)


def datatrove_filters(out: str, *sources: str) -> None:
    """Run the two Gopher filters and FineWeb's, with the default word tokenizer (spaCy's English).

    They run as a chain, so a document that one drops costs the later ones nothing.
    """
    from datatrove.pipeline import filters

    rules = [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.FineWebQualityFilter(),
    ]
    for number, source in enumerate(sources):
        _run_datatrove(source, rules, f"{out}/{number}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
