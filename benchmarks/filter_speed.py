"""Benchmark `filter` against datatrove, and the other corpus steps alone, on real text.

corpus_speed.py runs these.
"""

import gzip
from collections.abc import Iterator
from pathlib import Path

import orjson
from measure import HERE, cost, endonym, show, target

LANGUAGES = ["hye", "npi", "gle", "cym", "eng"]
COPIES = 2


def _write_real(data: Path, language: str, path: Path, copies: int) -> None:
    """Append every document of a language to `path`, `copies` times, each time under new ids."""
    with path.open("ab") as file:
        for source in sorted(data.glob(f"corpus/{language}/*.jsonl.gz")):
            for copy in range(copies):
                with gzip.open(source) as lines:
                    for row in map(orjson.loads, lines):
                        file.write(orjson.dumps({**row, "id": f"{row['id']}/{copy}"}) + b"\n")


def filtering(data: Path, text: Path, work: Path) -> Iterator[bool]:
    """Filter five languages in one process with each tool.

    endonym also cleans the text and identifies the language, which datatrove's filters do not.
    """
    files = [work / f"{language}.jsonl" for language in LANGUAGES]
    for language, path in zip(LANGUAGES, files, strict=True):
        _write_real(data, language, path, COPIES)
    (recipe := work / "filter.toml").write_text(
        "".join(
            f'[steps.{n}]\nuse = "filter"\ncorpus = "{n}.jsonl"\nlanguage = "{n}"\nworkers = 1\n'
            for n in LANGUAGES
        )
    )
    size = sum(path.stat().st_size for path in files)
    ours = endonym("run", recipe, out=work / "one")
    peer = cost(HERE / "peers.py", "datatrove_filters", work / "datatrove", *files)
    show(f"filter, {size / 1e6:.0f} MB", ours, size)
    show("datatrove", peer, size)
    yield target("times datatrove's speed, per CPU-second", peer.cpu / ours.cpu, least=20)


def other_steps(data: Path, text: Path, work: Path) -> Iterator[bool]:
    """Measure each step's speed and memory, on real text and on ten times as much."""
    small, large = work / "real.jsonl", work / "real10.jsonl"
    for language in LANGUAGES:
        _write_real(data, language, small, COPIES)
        _write_real(data, language, large, 10 * COPIES)
    steps = [
        ["ingest"],
        ["gate"],
        ["remove", "--url", "news24nepal.com"],
        ["clean"],
        ["filter", "--language", "gle"],
        ["boilerplate"],
        ["redact"],
        ["audit"],
    ]
    for name, *options in steps:
        small_cost, large_cost = (
            endonym(name, path, *options, "--workers", 1, out=work / "one", repeats=1)
            for path in (small, large)
        )
        show(name, small_cost, small.stat().st_size)
        show(f"{name}, ten times the input", large_cost, large.stat().st_size)
        if name != "filter":
            yield target("MB a CPU-second", small.stat().st_size / 1e6 / small_cost.cpu, least=20)
        yield target("times the memory", large_cost.peak_mb / small_cost.peak_mb, most=1.5)
    large.unlink()
