"""`RequestScheduler` over an in-process client, with no server."""

import asyncio
import signal
import threading
from contextlib import closing
from functools import partial
from itertools import count, islice

import pytest
from kit import only_task, values, write_jsonl

import endonym
from endonym.client.base import ChatClient, Completion
from endonym.client.dry_run import DryRunClient
from endonym.client.scheduler import RequestScheduler
from endonym.client.settings import EndpointSettings
from endonym.data.conversations import Prompt, Reply
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import ResumableError
from endonym.pipeline.progress import no_progress


class BatchingClient(ChatClient):
    """Answers overlapping calls together, as a model on a GPU would. Each reply has 10 tokens."""

    name = identity = "batching"

    def __init__(self):
        self.batches, self._waiting = [], []

    async def complete(self, prompt, expected=None):
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(0.001, self._run_batch)
        future = loop.create_future()
        self._waiting.append((prompt.text, future))
        return await future

    def _run_batch(self):
        batch, self._waiting = self._waiting, []
        self.batches.append([text for text, _ in batch])
        for text, future in batch:
            future.set_result(Completion(Reply(text.upper()), tokens_in=0, tokens_out=10))

    def received(self):
        return [text for batch in self.batches for text in batch]


def prompts_of(texts):
    return [Prompt(text=text, max_tokens=10) for text in texts]


@pytest.fixture
def client():
    return BatchingClient()


@pytest.fixture
def make_scheduler(tmp_path):
    with closing(Cache(tmp_path / "replies.sqlite")) as cache:
        yield lambda **settings: RequestScheduler(EndpointSettings(**settings), cache)


def test_a_client_can_batch_overlapping_calls_up_to_the_concurrency(client, make_scheduler):
    replies = make_scheduler(concurrency=4).replies(client, prompts_of("abcdefghijkl"), no_progress)
    assert "".join(reply.text for reply in replies) == "ABCDEFGHIJKL"
    assert max(map(len, client.batches)) == 4


def test_identical_prompts_are_sent_once_within_a_run_and_across_runs(client, make_scheduler):
    for _ in range(2):
        scheduler = make_scheduler()
        replies = scheduler.replies(client, prompts_of("abab"), no_progress)
        assert [reply.text for reply in replies] == list("ABAB")
        assert client.received() == ["a", "b"] and scheduler.usage()["requests"] == 2


def test_requests_in_flight_count_against_the_budget(client, make_scheduler):
    scheduler = make_scheduler(concurrency=8, price=(0, 1e5), budget=3.5)  # A reply costs 1.
    with pytest.raises(ResumableError, match=r"5 of 8 requests have no reply.*budget of 3\.5"):
        scheduler.replies(client, prompts_of("abcdefgh"), no_progress)
    assert client.received() == ["a", "b", "c"]


def test_a_slow_item_holds_back_a_bounded_number_of_others(make_scheduler):
    started = []

    async def procedure(number):
        started.append(number)
        if number == 0:
            await asyncio.sleep(0.3)
            return len(started)
        return number

    with closing(make_scheduler().map(procedure, count(), 0, no_progress)) as results:
        started_during_first, *others = islice(results, 1000)
    assert 8 < started_during_first <= 256 and others == list(range(1, 1000))


def test_ctrl_c_keeps_the_replies_in_flight_and_sends_no_more(client, make_scheduler):
    class Interrupted(BatchingClient):
        async def complete(self, prompt, expected=None):
            if prompt.text == "b":
                signal.raise_signal(signal.SIGINT)
            await asyncio.sleep(0.1)
            return await super().complete(prompt)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            make_scheduler(concurrency=2).replies(Interrupted(), prompts_of("abcdef"), no_progress)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    make_scheduler().replies(client, prompts_of("abcdef"), no_progress)
    assert client.received() == list("cdef")


def test_an_error_in_a_procedure_is_raised_without_waiting_for_earlier_items(make_scheduler):
    async def procedure(number):
        if number == 0:
            await asyncio.Event().wait()
        raise ValueError("a bug")

    with pytest.raises(ValueError, match="a bug"):
        list(make_scheduler().map(procedure, range(3), 3, no_progress))


def test_a_dry_run_is_neither_cached_nor_stopped_by_the_budget(make_scheduler):
    dry_run, scheduler = DryRunClient(), make_scheduler(price=(1, 1), budget=0)
    list(scheduler.map(partial(scheduler.complete, dry_run), prompts_of("aa"), 2, no_progress))
    assert dry_run.result(EndpointSettings(), 2).results["requests"] == 2
    assert scheduler.usage()["requests"] == 0


def test_procedures_run_in_the_callers_thread_inside_a_running_loop(make_scheduler):
    async def current_thread(_):
        return threading.current_thread()

    async def notebook_cell():
        return list(make_scheduler().map(current_thread, [0], 1, no_progress))

    assert asyncio.run(notebook_cell()) == [threading.current_thread()]


def test_a_step_runs_inside_a_notebooks_event_loop_and_leaves_it_working(server, tmp_path):
    task = write_jsonl(tmp_path / "q.jsonl", [{"prompt": word, "answer": word} for word in "abc"])

    async def notebook_cell():
        loop = asyncio.get_running_loop()
        artifact = endonym.run(endonym.Eval(model=server.url, task=task), tmp_path / "out")
        await asyncio.sleep(0.001)
        assert asyncio.get_running_loop() is loop
        return artifact

    assert values(only_task(asyncio.run(notebook_cell()))) == {"exact": 1}
