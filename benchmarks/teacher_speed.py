"""Measure how busy `translate` keeps a server, and whether its memory grows with the input.

    python benchmarks/teacher_speed.py DATA_FOLDER [--only rate|memory]

The items are GSM8K's problems, repeated with different names, all with the answer 1. A local server
writes English in Armenian letters, answers 1 and passes every item. Each item takes three requests,
or two in the memory runs, which have no judge and no latency. The ideal rate is the number of
requests in flight divided by the latency.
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
    """Return a reply that passes every check."""
    system, text = (message["content"] for message in request["messages"])
    if "Zzkt" in text or "Buy two apples." in text:  # the nonsense that a judge must fail
        return "Verdict: FAIL"
    if not system.startswith("Translate"):
        return "1. Verdict: PASS"
    parts = re.split(r"(⟦\w+⟧)", text)
    parts[::2] = [part.translate(_ARMENIAN) for part in parts[::2]]
    return "".join(parts)


def serve(latency: float, pipe: Any) -> None:
    """Serve requests. Send the port to `pipe`, and on request the count and duration of all."""
    first_time, last_time, count = 0.0, 0.0, 0

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal first_time, last_time, count
        with suppress(asyncio.IncompleteReadError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                answer: dict[str, Any] = {"data": [{"id": "cipher"}]}
                if size := re.search(rb"(?i)content-length: (\d+)", head):
                    first_time = first_time or time.monotonic()
                    text = reply_to(json.loads(await reader.readexactly(int(size[1]))))
                    answer = {"choices": [{"message": {"content": text}}]}
                    await asyncio.sleep(latency)
                    last_time, count = time.monotonic(), count + 1
                body = json.dumps(answer).encode()
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d"
                writer.write(head % len(body) + b"\r\n\r\n" + body)

    async def main() -> None:
        server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
        pipe.send(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(pipe.recv)
        pipe.send((count, last_time - first_time))

    asyncio.run(main())


@contextmanager
def running_server(latency: float) -> Iterator[tuple[str, Any]]:
    """Start the server in its own process, and yield its URL and a pipe to it."""
    parent_end, child_end = Pipe()
    child = Process(target=serve, args=(latency, child_end))
    child.start()
    try:
        yield f"http://127.0.0.1:{parent_end.recv()}/v1", parent_end
    finally:
        child.kill()


def measure_translate(data: Path, count: int, latency: float) -> tuple[float, float]:
    """Run `translate`. Return its requests per second, from first to last, and its peak MB."""
    with gzip.open(data / "benchmarks/gsm8k/train.jsonl.gz") as lines:
        rows = list(map(json.loads, lines))
    names = ("".join(letters).title() for letters in product(string.ascii_lowercase, repeat=4))
    with tempfile.TemporaryDirectory() as scratch, running_server(latency) as (url, pipe):
        with (items := Path(scratch) / "items.jsonl").open("w") as file:
            for _, name, row in zip(range(count), names, cycle(rows), strict=False):
                solution = row["answer"].rpartition("####")[0]
                item = {
                    "question": f"{name} asks: {row['question']}",
                    "answer": f"{solution}#### 1",
                }
                print(json.dumps(item), file=file)
        usage = cost(
            *("-m", "endonym", "translate", items, "--language", "hye", "--endpoint", url),
            *("--against", data / "benchmarks/math500", "--concurrency", IN_FLIGHT),
            *("--judged" if latency else "--no-judged", "--out", Path(scratch) / "out"),
        )
        pipe.send("done")
        requests, seconds = pipe.recv()
    print(
        f"{count:,} items, {latency * 1000:.0f} ms: {requests:,} requests at "
        f"{requests / seconds:.0f} a second, {usage.wall:.0f} s in all, "
        f"{usage.cpu / requests * 1000:.2f} CPU-ms a request, "
        f"{usage.peak_mb:.0f} MB peak",
        flush=True,
    )
    return requests / seconds, usage.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["rate", "memory"])
    options, targets_met = parser.parse_args(), []
    if options.only != "memory":
        rate, _ = measure_translate(options.data, 3000, LATENCY)
        targets_met.append(
            target("fraction of the ideal rate", rate * LATENCY / IN_FLIGHT, least=0.9)
        )
    if options.only != "rate":
        few, many = (measure_translate(options.data, count, 0)[1] for count in (10_000, 100_000))
        targets_met.append(target("memory at ten times the items", many / few, most=1.15))
    sys.exit(not all(targets_met))


if __name__ == "__main__":
    main()
