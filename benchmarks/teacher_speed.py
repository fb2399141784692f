"""How busy `translate` keeps a server, and whether its memory grows with the items.

    python benchmarks/teacher_speed.py DATA_FOLDER [--only rate|memory]

The items are GSM8K's, repeated under other names, and all with the answer 1. The server is on this
machine: it writes English in Armenian letters, answers 1 and passes all. That is three
requests an item, and two in the runs for memory, which have no judge and no delay.
"""

import argparse
import asyncio
import gzip
import json
import re
import string
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, product
from multiprocessing import Pipe, Process
from pathlib import Path
from typing import Any

from measure import cost, target

IN_FLIGHT, LATENCY = 64, 0.2
_LETTERS = "աբգդեզէըթժիլխծկհձղճմյնշոչպ"
_ARMENIAN = str.maketrans(string.ascii_letters, _LETTERS + _LETTERS.upper())


def reply_to(request: dict[str, Any]) -> str:
    system, said = (message["content"] for message in request["messages"])
    if not system.startswith("Translate"):
        return "1. Verdict: PASS"
    parts = re.split(r"(⟦\w+⟧)", said)
    parts[::2] = [part.translate(_ARMENIAN) for part in parts[::2]]
    return "".join(parts)


def serve(latency: float, pipe: Any) -> None:
    """Tells its port, and when it is asked, how many requests it answered in how long."""
    first, last, count = 0.0, 0.0, 0

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal first, last, count
        with suppress(asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                answer: dict[str, Any] = {"data": [{"id": "cipher"}]}
                if size := re.search(rb"(?i)content-length: (\d+)", head):
                    first = first or time.monotonic()
                    text = reply_to(json.loads(await reader.readexactly(int(size[1]))))
                    answer = {"choices": [{"message": {"content": text}}]}
                    await asyncio.sleep(latency)
                    last, count = time.monotonic(), count + 1
                body = json.dumps(answer).encode()
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d"
                writer.write(head % len(body) + b"\r\n\r\n" + body)

    async def main() -> None:
        server = await asyncio.start_server(talk, "127.0.0.1", 0)
        pipe.send(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(pipe.recv)
        pipe.send((count, last - first))

    asyncio.run(main())


@contextmanager
def served(latency: float) -> Iterator[tuple[str, Any]]:
    ours, theirs = Pipe()
    child = Process(target=serve, args=(latency, theirs))
    child.start()
    try:
        yield f"http://127.0.0.1:{ours.recv()}/v1", ours
    finally:
        child.kill()


def translated(data: Path, count: int, latency: float) -> tuple[float, float]:
    """Requests a second, from the first to the last, and the peak MB."""
    with gzip.open(data / "benchmarks/gsm8k/train.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    names = ("".join(letters).title() for letters in product(string.ascii_lowercase, repeat=4))
    with tempfile.TemporaryDirectory() as scratch, served(latency) as (url, pipe):
        with (items := Path(scratch) / "items.jsonl").open("w") as file:
            for _, name, row in zip(range(count), names, cycle(rows), strict=False):
                solution = row["answer"].rpartition("####")[0]
                item = {
                    "question": f"{name} asks: {row['question']}",
                    "answer": f"{solution}#### 1",
                }
                print(json.dumps(item), file=file)
        spent = cost(
            *("-m", "endonym", "translate", items, "--language", "hye", "--endpoint", url),
            *("--against", data / "benchmarks/math500", "--concurrency", IN_FLIGHT),
            *("--judged" if latency else "--no-judged", "--out", Path(scratch) / "out"),
        )
        pipe.send("done")
        requests, seconds = pipe.recv()
    print(
        f"{count:,} items, {latency * 1000:.0f} ms: {requests:,} requests at "
        f"{requests / seconds:.0f} a second, {spent.wall:.0f} s in all, "
        f"{spent.cpu / requests * 1000:.2f} CPU-ms a request, "
        f"{spent.peak_mb:.0f} MB peak",
        flush=True,
    )
    return requests / seconds, spent.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["rate", "memory"])
    options, met = parser.parse_args(), []
    if options.only != "memory":
        rate, _ = translated(options.data, 3000, LATENCY)
        met.append(target("share of the ideal rate", rate * LATENCY / IN_FLIGHT, least=0.9))
    if options.only != "rate":
        few, many = (translated(options.data, count, 0)[1] for count in (10_000, 100_000))
        met.append(target("memory at ten times the items", many / few, most=1.15))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
