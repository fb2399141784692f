"""One model on one server, one request at a time."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import openai

from endonym.data.conversations import Prompt, Reply, as_functions
from endonym.endpoint.settings import OPENAI, Address
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import Unfinished, UserError, suggest
from endonym.pipeline.version import __version__

RETRIES = 5
PATIENCE = 1200  # seconds
_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length"}
_OPEN_SERVERS = {"llamacpp": "repeat_penalty", "vllm": "repetition_penalty"}
_GARBLED = re.compile(r"(?s)Failed to parse input at pos \d+: (.*)|does not match the expected")
_ABOUT_THE_PROMPT = re.compile(
    r"context[_ ](length|size|window)|prompt is too long"
    r"|(content|usage)[_ ](filter|policy|management)|invalid_prompt",
    re.IGNORECASE,
)
_FINGERPRINT = Prompt(text="Afon, գետ, नदी: a river is", max_tokens=24)


class Refused(Unfinished):
    """The server will never take this prompt: it is too long, or a filter stops it."""


class Answer(NamedTuple):
    reply: Reply
    tokens_in: int
    tokens_out: int


class Server:
    """Lost connections, rate limits and server errors are tried again, with growing waits."""

    def __init__(self, address: Address, key_variable: str | None) -> None:
        self.address = address
        self._key = address.key(key_variable)
        hooks: Any = {"request": [self._sign], "response": [_mark_garbled]}
        self._client = openai.OpenAI(
            base_url=address.url,
            api_key="unused",
            max_retries=RETRIES,
            timeout=openai.Timeout(PATIENCE, connect=10),
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )
        listed = self._listed()
        self.model, self._kind = listed["id"], str(listed.get("owned_by"))
        # One's own server may give new weights under an old name. Ollama dates them, and
        # llama.cpp is known by an answer.
        version = listed.get("created") if self._kind == "library" else listed.get("root")
        if self._kind == "llamacpp":
            version = self.answer(_FINGERPRINT).reply.text
        self.identity = digest([address.url, self.model, listed.get("meta"), version])

    def answer(self, prompt: Prompt) -> Answer:
        """Tool calls are put into the reply's text, as a local model would write them."""
        route = "/chat/completions" if prompt.messages else "/completions"
        with self._failures():
            try:
                found: Any = self._client.post(route, body=self._request(prompt), cast_to=object)
            except openai.InternalServerError as error:
                if not (garbled := _GARBLED.search(_message_of(error))):
                    raise
                reply = Reply.of(garbled[1] or "", prompt, cut_off=True)
                return Answer(reply, most_tokens(prompt), prompt.max_tokens)
            choice = found["choices"][0]
            text = _text_of(choice["message"]) if prompt.messages else choice["text"]
            if choice.get("finish_reason") == "error":
                raise ValueError("it says that it failed")
            stopped = choice.get("finish_reason") in ("length", "content_filter")
            reply = Reply.of(text, prompt, stopped)
            if prompt.alternatives:
                reply = reply._replace(chances=_chances(choice))
            # What a server leaves out is taken at its worst. Some count thinking only in the total.
            usage = found.get("usage") or {}
            tokens_in = usage.get("prompt_tokens") or most_tokens(prompt)
            tokens_out = usage.get("completion_tokens") or prompt.max_tokens
            return Answer(
                reply, tokens_in, max(tokens_out, (usage.get("total_tokens") or 0) - tokens_in)
            )

    def _request(self, prompt: Prompt) -> dict[str, Any]:
        temperature, top_p, penalty = prompt.sampling
        newer = self.address.host == OPENAI and prompt.messages
        request: dict[str, Any] = {
            "model": self.model,
            "max_completion_tokens" if newer else "max_tokens": prompt.max_tokens,
            "temperature": temperature,
        }
        request |= {"messages": prompt.messages} if prompt.messages else {"prompt": prompt.text}
        if prompt.tools:
            request["tools"] = as_functions(prompt.tools)
        if prompt.stop:
            request["stop"] = prompt.stop[:4]  # the API's limit; the reply is cut at the rest
        if prompt.alternatives:
            request |= {"logprobs": True, "top_logprobs": prompt.alternatives}
        if temperature:
            request |= {"top_p": top_p, "seed": int(prompt.key()[:7], 16)}
        if penalty != 1 or self._kind in _OPEN_SERVERS:
            request[_OPEN_SERVERS.get(self._kind, "repeat_penalty")] = penalty
        if self._kind in _OPEN_SERVERS:
            request |= {"chat_template_kwargs": {"enable_thinking": False}, "top_k": 0, "min_p": 0}
        if prompt is _FINGERPRINT:
            request["cache_prompt"] = False  # which would change the last bits
        return request

    def _listed(self) -> dict[str, Any]:
        wanted = self.address.model
        with self._failures():
            try:
                page = self._client.with_options(max_retries=1).models.list()
                models = {model.id: model.model_dump(warnings=False) for model in page.data}
            except openai.NotFoundError:
                if not wanted:
                    raise
                models = {}
        if wanted or len(models) == 1:
            # Hosts have aliases that they do not list. llama.cpp answers to any name at all.
            alone = [m for m in models.values() if m.get("owned_by") == "llamacpp"]
            if wanted and alone and wanted not in models:
                raise UserError(f"{self.address.url} has no '{wanted}'. {suggest(wanted, models)}")
            return models.get(wanted, {"id": wanted}) if wanted else next(iter(models.values()))
        raise UserError(
            f"Name a model, as in {self.address.url}#NAME. {suggest('', list(models)[:20])}"
        )

    def _sign(self, request: Any) -> None:
        """The client would also tell the server of this machine, and of any OpenAI account."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        request.headers["user-agent"] = f"endonym/{__version__}"
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except openai.AuthenticationError:  # its message may quote part of the key
            hint = "check it" if self._key else "name the variable that holds it"
            raise Unfinished(f"{self.address.url} wants a valid API key: {hint}.") from None
        except (openai.OpenAIError, ValueError, TypeError, LookupError, AttributeError) as error:
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            if not isinstance(error, openai.OpenAIError):
                cause = f"its answer is not that of an OpenAI-compatible server ({cause})"
            final = isinstance(error, openai.BadRequestError) and _ABOUT_THE_PROMPT.search(cause)
            kind = Refused if final else Unfinished
            raise kind(f"{self.address.url}: {' '.join(cause.split())[:400]}") from None


def most_tokens(prompt: Prompt) -> int:
    """No tokenizer makes more of a prompt than this: a token a byte, and a template around it."""
    sent = json.dumps([prompt.messages, prompt.text, prompt.tools], ensure_ascii=False)
    return len(sent.encode()) + (400 if prompt.tools else 50)


def _message_of(error: openai.APIStatusError) -> str:
    return str(error.body.get("message") if isinstance(error.body, dict) else error.body)


def _mark_garbled(response: Any) -> None:
    """llama.cpp fails when its model writes broken UTF-8 or a broken call, and would again."""
    if response.status_code == 500 and _GARBLED.search(response.read().decode(errors="replace")):
        response.headers["x-should-retry"] = "false"


def _chances(choice: dict[str, Any]) -> list[list[tuple[str, float]]]:
    places = (choice.get("logprobs") or {}).get("content") or ()
    return [
        [(one["token"], math.exp(one["logprob"])) for one in place.get("top_logprobs") or ()]
        for place in places
    ]


def _text_of(message: dict[str, Any]) -> str:
    calls = (call["function"] for call in message.get("tool_calls") or ())
    written = [f"<tool_call>{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in calls]
    return "\n".join([message.get("content") or message.get("refusal") or "", *written])
