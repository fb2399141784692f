"""Send a server one small request, so that a problem shows before hours of training."""

import time
from collections import defaultdict

from endonym.client.openai_client import OpenAIClient
from endonym.client.parameters import LLAMA_CPP, OLLAMA, harmless_prompt
from endonym.client.settings import ServerAddress
from endonym.data.conversations import Prompt
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError

_TIMEOUT_SECONDS = 45  # for each of two attempts. A local server may first have to load its model.
_SLOW_FAILURE_SECONDS = 10
_FAILURE_EXPIRY_SECONDS = 120
_LOCAL_MAX_TOKENS = 32

# Both are keyed by a digest of the server's address and API key.
_passed_prompts: dict[str, list[Prompt]] = defaultdict(list)
_slow_failures: dict[str, tuple[float, str]] = {}  # the time of expiry, and the message


def check_server(address: ServerAddress, key_variable: str | None, example: Prompt) -> str | None:
    """Send a harmless prompt with the parameters of `example`. Return an error message, or None.

    A success is remembered until the process ends. A failure is remembered only briefly, and only
    if it was slow, so that a server which has been started in the meantime is noticed.
    """
    try:
        server_id = digest([address, address.api_key(key_variable)])
    except UserError as error:
        return str(error)
    if any(_covers(passed, example) for passed in _passed_prompts[server_id]):
        return None
    start_time = time.monotonic()
    expiry_time, message = _slow_failures.get(server_id, (start_time, ""))
    if start_time < expiry_time:
        return message
    try:
        _probe(OpenAIClient(address, key_variable, _TIMEOUT_SECONDS), harmless_prompt(example))
    except UserError as error:
        now = time.monotonic()
        if now - start_time > _SLOW_FAILURE_SECONDS:
            _slow_failures[server_id] = now + _FAILURE_EXPIRY_SECONDS, str(error)
        return str(error)
    _passed_prompts[server_id].append(example)
    return None


def _covers(passed: Prompt, prompt: Prompt) -> bool:
    """Return whether a server that answered `passed` will also answer `prompt`.

    Parameters that are not compared here are adapted to the server when they are refused.
    """
    return (
        bool(passed.messages) == bool(prompt.messages)
        and passed.max_tokens >= prompt.max_tokens
        and (bool(passed.tools) or not prompt.tools)
    )


def _probe(client: OpenAIClient, prompt: Prompt) -> None:
    """Raise `UserError` unless the model gives a usable reply to `prompt`."""
    # llama.cpp and Ollama accept any token limit, and may run on a slow CPU.
    is_local = client.parameters.server_kind in (LLAMA_CPP, OLLAMA)
    is_capped = is_local and prompt.max_tokens > _LOCAL_MAX_TOKENS
    if is_capped:
        prompt = prompt._replace(max_tokens=_LOCAL_MAX_TOKENS)
    reply = client.complete_blocking(prompt).reply
    subject = f"The model {client.name} at {client.address.url}"
    if reply.refused:
        raise UserError(
            f"{subject} refuses even a harmless request ({reply.refusal}). "
            "Use another model, or loosen the server's content filter."
        )
    if prompt.messages and not reply.text and not (is_capped and reply.cut_off):
        raise UserError(
            f"{subject} gave an empty reply to a simple request. "
            "Use a chat model that answers without long reasoning."
        )
