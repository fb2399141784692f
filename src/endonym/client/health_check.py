"""Send a server one small request, so that a fault shows before hours of training."""

import time
from collections import defaultdict

from endonym.client.openai_client import Server
from endonym.client.parameters import LLAMA_CPP, OLLAMA, harmless
from endonym.client.settings import Address, public_name
from endonym.data.conversations import Prompt
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError

SECONDS = 45
"""How long to wait for each of two tries. A local server may first have to load its model."""
_SLOW, _REMEMBERED = 10, 120  # seconds
_LOCAL_TOKENS = 32

_answered: dict[str, list[Prompt]] = defaultdict(list)
_slow_failures: dict[str, tuple[float, str]] = {}


def check_server(address: Address, key_variable: str | None, like: Prompt) -> str | None:
    """Ask a harmless question with the parameters of `like`, and say what is wrong, if anything.

    A success is remembered for the process. A failure is remembered only briefly, and only if it
    was slow, so that a server which has been started since is noticed.
    """
    try:
        server = digest([address, address.key(key_variable)])
    except UserError as error:
        return str(error)
    if any(_covers(earlier, like) for earlier in _answered[server]):
        return None
    started = time.monotonic()
    until, fault = _slow_failures.get(server, (started, ""))
    if started < until:
        return fault
    try:
        _ask(Server(address, key_variable, SECONDS), harmless(like))
    except UserError as error:
        if (now := time.monotonic()) - started > _SLOW:
            _slow_failures[server] = now + _REMEMBERED, str(error)
        return str(error)
    _answered[server].append(like)
    return None


def _covers(earlier: Prompt, later: Prompt) -> bool:
    """Whether a server that answered one will answer the other. Other parameters adapt."""
    return (
        bool(earlier.messages) == bool(later.messages)
        and earlier.max_tokens >= later.max_tokens
        and bool(earlier.tools) >= bool(later.tools)
    )


def _ask(server: Server, prompt: Prompt) -> None:
    is_capped = server.parameters.kind in (LLAMA_CPP, OLLAMA) and prompt.max_tokens > _LOCAL_TOKENS
    if is_capped:  # These take any limit, and may run on a slow CPU.
        prompt = prompt._replace(max_tokens=_LOCAL_TOKENS)
    reply = server.answer(prompt).reply
    who = f"The model {public_name(server.model)} at {server.address.url}"
    if reply.refused:
        raise UserError(
            f"{who} refuses even a harmless request ({reply.refusal}). "
            "Use another model, or loosen the server's content filter."
        )
    if prompt.messages and not reply.text and not (is_capped and reply.cut_off):
        raise UserError(
            f"{who} gave an empty reply to a simple request. "
            "Use a chat model that answers without long reasoning."
        )
