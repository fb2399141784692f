"""One model on one server, one request at a time."""

import re
import threading
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import uuid4

import openai

from endonym.client.parameters import LLAMA_CPP, OLLAMA, VLLM, Parameters, harmless
from endonym.client.responses import (
    Completion,
    ServerError,
    cut_off_by,
    models_in,
    read_completion,
    refusal,
    status_of,
    would_fail_again,
)
from endonym.client.settings import Address, public_name
from endonym.data.conversations import Prompt, Reply
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import Unfinished, UserError, suggest
from endonym.pipeline.privacy import SHORTEST_PART, scrub
from endonym.pipeline.progress import say
from endonym.pipeline.version import __version__

RETRIES = 5
PATIENCE = 1200  # seconds
_HEADERS = {"host", "accept", "accept-encoding", "connection", "content-type", "content-length"}
_FINGERPRINT = Prompt(text="Afon, գետ, नदी: a river is", max_tokens=24)
_BUSY = 408, 429, 502, 503, 504
_REMEDIES = {
    402: "Add credit to the account.",
    403: "Check that the API key may use this model.",
    404: "Check the address, which usually ends in /v1, and the model's name.",
    429: "Check the account's quota, or lower --concurrency.",
}


class Unusable(Unfinished):
    """The server will refuse every request, until the user changes a key, name or setting."""


class Answer(NamedTuple):
    reply: Reply
    tokens_in: int
    tokens_out: int
    ask_again: bool = False
    """Whether the reply is not final, as when reasoning used up the tokens."""


class Server:
    """Lost connections, rate limits and server errors are tried again, with growing waits."""

    def __init__(
        self, address: Address, key_variable: str | None, check_seconds: float | None = None
    ) -> None:
        """With `check_seconds` it is only being checked: it is silent, and gives up that soon."""
        self.address, self._is_checked = address, check_seconds is not None
        self._key, self._lock = address.key(key_variable), threading.Lock()
        self._failed_once: set[str] = set()
        hooks: Any = {"request": [self._sign], "response": [_mark_failure]}
        self._client = openai.OpenAI(
            base_url=address.url,
            api_key="unused",
            max_retries=1 if self._is_checked else RETRIES,
            timeout=openai.Timeout(check_seconds or PATIENCE, connect=10),
            http_client=openai.DefaultHttpxClient(event_hooks=hooks, follow_redirects=False),
        )
        models = self._models()
        listed = self._chosen(models)
        self.model, owner = listed["id"], str(listed.get("owned_by"))
        is_ollama = any(model.get("owned_by") == "library" for model in models.values())
        self.parameters = Parameters(self.model, OLLAMA if is_ollama else owner)
        # A cached refusal holds while this is the same. llama.cpp refuses only for length, and
        # may have been restarted with a longer context, so its refusals hold for one run.
        self.context = uuid4().hex if owner == LLAMA_CPP else listed.get("max_model_len")
        # One's own server may give new weights under an old name. Ollama dates them, and
        # llama.cpp is known by an answer.
        version = listed.get("created") if owner == "library" else listed.get("root")
        if owner == LLAMA_CPP and not self._is_checked:
            version = self.answer(_FINGERPRINT).reply.text
        self.identity = digest([address.url, self.model, listed.get("meta"), version])

    def answer(self, prompt: Prompt) -> Answer:
        """Ask until the reply is final, for a caller that has no budget to keep."""
        while (answer := self.attempt(prompt, self.parameters)).ask_again:
            pass
        return answer

    def attempt(self, prompt: Prompt, parameters: Parameters) -> Answer:
        """Ask once, paying for no more than `parameters.limit(prompt)` tokens of reply."""
        try:
            try:
                completion = self._complete(prompt, parameters)
            except ServerError as error:
                if not error.may_be_about_the_prompt(prompt):
                    raise
                return self._confirm_refusal(prompt, parameters, error)
        except ServerError as error:
            raise self._explain(error) from None
        roomier = None
        if completion.spent_on_reasoning:
            roomier = parameters.after_reasoning(prompt, completion.reply)
        if roomier:
            self._adopt(roomier)
        return Answer(*completion[:3], ask_again=bool(roomier))

    def warnings(self) -> list[str]:
        """What had to be changed for this server, where that can change a result."""
        return [
            self._sentence(note) for note, matters in self.parameters.notes().items() if matters
        ]

    def _confirm_refusal(
        self, prompt: Prompt, parameters: Parameters, error: ServerError
    ) -> Answer:
        """Count an error as this prompt's refusal only if the server answers a harmless prompt.

        Otherwise a bad model or parameter would be cached as the refusal of every prompt.
        An error with no known reason may pass, so it must come twice.
        """
        try:
            control = self._complete(harmless(prompt), parameters)
        except Unfinished:  # A lost connection says nothing against a reason that was given.
            if not error.blames_the_prompt():
                raise
            return Answer(refusal(str(error)), 0, 0)
        ask_again = not error.blames_the_prompt() and prompt.key() not in self._failed_once
        self._failed_once.add(prompt.key())
        return Answer(refusal(str(error)), control.tokens_in, control.tokens_out, ask_again)

    def _complete(self, prompt: Prompt, parameters: Parameters) -> Completion:
        """Change what the server's errors name, and keep the changes only if they help."""
        route = "/chat/completions" if prompt.messages else "/completions"
        limit = parameters.limit(prompt)
        extra: dict[str, Any] = {"cache_prompt": False} if prompt is _FINGERPRINT else {}
        while True:
            request = parameters.request(prompt, limit) | extra
            try:
                completion = self._read(self._send(route, request), prompt, limit)
            except ServerError as error:
                if cut_off := cut_off_by(error, prompt, limit):
                    completion = cut_off
                elif parameters.kind == VLLM and error.is_too_long() and not extra:
                    extra = {"max_tokens": None}  # vLLM then allows what is left of its context
                    continue
                elif changed := parameters.after_error(error, request):
                    parameters = changed
                    continue
                else:
                    raise
            self._adopt(parameters)
            return completion

    def _read(self, body: Any, prompt: Prompt, limit: int) -> Completion:
        try:
            completion = read_completion(body, prompt, limit)
        except (ValueError, TypeError, LookupError, AttributeError):
            raise Unfinished(
                f"{self.address.url}: its answer is not that of an OpenAI-compatible server. "
                "Check the address, which usually ends in /v1."
            ) from None
        if self._quotes_key(completion.reply.text):
            return completion._replace(reply=refusal("The reply quoted the API key."))
        return completion

    def _quotes_key(self, text: str) -> bool:
        """Plain words and numbers do not count: a key such as sk-no-key-required has them."""
        starts = range(len(self._key) - SHORTEST_PART + 1)
        parts = (self._key[at : at + SHORTEST_PART] for at in starts)
        return any(part in text and not re.fullmatch(r"[a-z_-]+|[\d-]+", part) for part in parts)

    def _adopt(self, parameters: Parameters) -> None:
        with self._lock:
            before = self.parameters
            if parameters.changes <= before.changes:
                return
            self.parameters = replace(before, changes=before.changes | parameters.changes)
            for note in self.parameters.notes():
                if note not in before.notes() and not self._is_checked:
                    say(f"  {self._sentence(note)}")

    def _sentence(self, note: str) -> str:
        return f"The model {public_name(self.model)} {note}."

    def _send(self, route: str, request: dict[str, Any] | None = None) -> Any:
        try:
            if request is None:
                return self._client.with_options(max_retries=1).get(route, cast_to=object)
            return self._client.post(route, body=request, cast_to=object)
        except openai.APIStatusError as error:
            raise ServerError(error.status_code, error.body) from None
        except openai.APIConnectionError as error:
            cause = scrub(str(error.__cause__ or error)).rstrip(".")
            raise Unfinished(
                f"{self.address.url} does not answer ({cause}). Check the address, and that the "
                "server is running and has loaded its model."
            ) from None
        except (openai.OpenAIError, ValueError):
            return None  # not JSON, which the caller reports

    def _explain(self, error: ServerError) -> Unfinished:
        """Say what the server said, and what to do."""
        if error.status == 401:  # its message may quote the two ends of the key
            hint = "check it" if self._key else "name the variable that holds it (--key-variable)"
            return Unusable(f"{self.address.url} wants a valid API key: {hint}.")
        remedy = _REMEDIES.get(error.status, "Check the model's name, the key and --max-tokens.")
        remedy = "Try again later." if error.status >= 500 else remedy
        kind = Unfinished if error.status >= 500 or error.status in _BUSY else Unusable
        said = str(error).rstrip(".")
        return kind(f"{self.address.url} answered with error {error.status}: {said}. {remedy}")

    def _models(self) -> dict[str, dict[str, Any]]:
        """Some hosts refuse to list models even for a good key. A named model needs no list."""
        try:
            return models_in(self._send("/models"))
        except ServerError as error:
            if error.status in _BUSY:
                raise self._explain(error) from None
            if self.address.model:
                return {}
            advice = f"If it only cannot list its models, name one, as in {self.address.url}#NAME."
            raise Unusable(f"{self._explain(error)} {advice}") from None

    def _chosen(self, models: dict[str, dict[str, Any]]) -> dict[str, Any]:
        url, wanted = self.address.url, self.address.model
        if not wanted and len(models) == 1:
            return next(iter(models.values()))
        if not wanted:
            choices = suggest("", list(models)[:20])
            raise UserError(scrub(f"Name a model, as in {url}#NAME. {choices}"))
        # Hosts have aliases that they do not list. llama.cpp answers to any name at all.
        if wanted not in models and any(m.get("owned_by") == LLAMA_CPP for m in models.values()):
            raise UserError(scrub(f"{url} has no '{wanted}'. {suggest(wanted, models)}"))
        return models.get(wanted, {"id": wanted})

    def _sign(self, request: Any) -> None:
        """The client would also tell the server of this machine, and of any OpenAI account."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        request.headers["user-agent"] = f"endonym/{__version__}"
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"


def _mark_failure(response: Any) -> None:
    """Tell the client which responses failed, and which of those are worth another try."""
    response.status_code = status_of(response.status_code, response.read())
    if would_fail_again(response.status_code, response.content):
        response.headers["x-should-retry"] = "false"
