"""Read what a server sends back: completions, errors and lists of models.

"OpenAI-compatible" servers differ in all three, and the differences are handled here.
"""

import json
import math
import re
from typing import Any, NamedTuple

from endonym.data.conversations import Prompt, Reply, without_thinking
from endonym.pipeline.privacy import scrub

_GARBLED = re.compile(r"(?s)Failed to parse input at pos \d+: (.*)|does not match the expected")
_OUT_OF_TOKENS = "max_tokens or model output limit was reached"
_FILTERED = re.compile(r"(?i)filter|safety|refus|recitation|prohibited|block|guardrail|sensitive")
_CUT_OFF = re.compile(r"(?i)length|max_tokens|context_window")
_FAILED = re.compile(r"(?i)error|abort|insufficient")
_TOO_LONG = re.compile(r"(?i)context[_ ](length|size|window)|prompt is too long|input token count")
_MODERATED = re.compile(
    r"(?i)(content|usage)[_ ](filter|policy|management)|invalid_prompt|moderation|flagged"
)
_ABOUT_THE_ACCOUNT = re.compile(
    r"(?i)(?<!\[)\bkey\b|api_key|credential|credit|billing|quota|balance|rate.limit|suspended"
)


class ServerError(Exception):
    """An error in a server's own words, with no part of a key."""

    def __init__(self, status: int, body: Any) -> None:
        self.status, self.text = status, scrub(" ".join(dict.fromkeys(_messages_in(body))))
        super().__init__(" ".join(self.text.split())[:400])

    def is_too_long(self) -> bool:
        return bool(_TOO_LONG.search(self.text))

    def blames_the_prompt(self) -> bool:
        """Whether it names a content filter or the prompt's length."""
        return self.is_too_long() or bool(_MODERATED.search(self.text))

    def may_be_about_the_prompt(self, prompt: Prompt) -> bool:
        """Whether another prompt might be accepted. A fault of the key or account never is.

        An error may quote the prompt or the masked key, so their words show no such fault.
        """
        sent = f"{prompt.text} {prompt.messages}".lower()
        about_the_account = any(
            found[0].lower() not in sent for found in _ABOUT_THE_ACCOUNT.finditer(self.text)
        )
        is_permanent = self.status in (400, 403, 413, 422, 451)
        return is_permanent and (self.blames_the_prompt() or not about_the_account)


class Completion(NamedTuple):
    """A reply, and the tokens that the server may charge for it."""

    reply: Reply
    tokens_in: int
    tokens_out: int
    spent_on_reasoning: bool = False
    """Whether the model reasoned and then gave no whole answer."""


def most_tokens(prompt: Prompt) -> int:
    """No tokenizer makes more of a prompt than this: a token a byte, and a template around it."""
    sent = json.dumps([prompt.messages, prompt.text, prompt.tools], ensure_ascii=False)
    return len(sent.encode()) + (400 if prompt.tools else 50)


def read_completion(body: Any, prompt: Prompt, limit: int) -> Completion:
    """Read a successful response. `limit` is the most tokens that the request allowed.

    Tool calls are put into the reply's text, as a local model would write them.
    """
    if not body["choices"]:
        raise ServerError(400, "It sent no reply.")
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, finish = choice.get("message") or {}, str(choice.get("finish_reason"))
    # Counts that a server leaves out are taken at their worst. Gemini counts reasoning only in
    # the total.
    tokens_in = usage.get("prompt_tokens") or most_tokens(prompt)
    written = usage.get("completion_tokens") or 0
    tokens_out = max(written, (usage.get("total_tokens") or 0) - tokens_in)
    is_counted = tokens_out or (usage.get("prompt_tokens") and "completion_tokens" in usage)
    tokens = tokens_in, tokens_out if is_counted else limit

    for reason in (finish, str(choice.get("native_finish_reason"))):
        if _FILTERED.search(reason):
            return Completion(refusal(f"The reply was stopped: {reason}"), *tokens)
    text = _text_of(message) if prompt.messages else choice["text"]
    if message.get("refusal") and not text:
        return Completion(refusal(str(message["refusal"])), *tokens)
    cut_off = _CUT_OFF.search(finish) or (not choice.get("finish_reason") and written >= limit)
    reply = Reply.of(text, prompt, bool(cut_off))
    if prompt.alternatives:
        reply = reply._replace(chances=_chances(choice))
    has_reasoned = (
        tokens_out > written
        or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        or message.get("reasoning")
        or message.get("reasoning_content")
        or without_thinking(text, prompt) != text
    )
    is_spent = (reply.cut_off or not reply.text) if has_reasoned else (reply.cut_off and not text)
    return Completion(reply, *tokens, is_spent and bool(prompt.messages))


def cut_off_by(error: ServerError, prompt: Prompt, limit: int) -> Completion | None:
    """The unfinished reply that an error stands for, if it stands for one.

    llama.cpp fails when its model writes broken UTF-8 or a broken call. OpenAI can fail when
    reasoning uses up the limit.
    """
    if error.status == 500 and (garbled := _GARBLED.search(error.text)):
        return Completion(Reply.of(garbled[1] or "", prompt, True), most_tokens(prompt), limit)
    if _OUT_OF_TOKENS in error.text:
        return Completion(Reply("", cut_off=True), most_tokens(prompt), limit, True)
    return None


def refusal(reason: str) -> Reply:
    return Reply("", refused=True, refusal=scrub(reason)[:400])


def status_of(status: int, content: bytes) -> int:
    """The status that a response means. OpenRouter and vLLM report some failures inside a 200."""
    try:
        body = json.loads(content) if status == 200 else {}
        body = body[0] if isinstance(body, list) else body
        choice = (body.get("choices") or [{}])[0]
        error = body.get("error") or choice.get("error")
        if not error and not _FAILED.search(str(choice.get("finish_reason"))):
            return status
    except (ValueError, LookupError, AttributeError, TypeError):
        return status
    code = str(error.get("code")) if isinstance(error, dict) else ""
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return 400 if ServerError(400, body).blames_the_prompt() else 502


def would_fail_again(status: int, content: bytes) -> bool:
    """Whether a server error came from the model's own output, so that a retry is wasted."""
    return status == 500 and bool(_GARBLED.search(content.decode(errors="replace")))


def models_in(body: Any) -> dict[str, dict[str, Any]]:
    """The models that `/models` lists, by name. Some servers send a bare list."""
    listed = body.get("data") if isinstance(body, dict) else body
    entries = [{"id": m} if type(m) is str else m for m in listed] if type(listed) is list else []
    return {str(m["id"]): m for m in entries if isinstance(m, dict) and "id" in m}


def _messages_in(body: Any) -> list[str]:
    """Only the fields that explain an error, since others may repeat the whole request."""
    if isinstance(body, list):
        return [text for part in body for text in _messages_in(part)]
    if isinstance(body, dict):
        names = "error", "message", "detail", "loc", "msg", "param", "code", "metadata", "raw"
        return _messages_in([body.get(name) for name in (*names, "choices", "finish_reason")])
    return [body] if isinstance(body, str) else []


def _chances(choice: dict[str, Any]) -> list[list[tuple[str, float]]]:
    places = (choice.get("logprobs") or {}).get("content") or ()
    return [
        [(one["token"], math.exp(one["logprob"])) for one in place.get("top_logprobs") or ()]
        for place in places
    ]


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        parts = ({"text": part} if isinstance(part, str) else part for part in content)
        answers = (p for p in parts if p.get("type", "text") in ("text", "output_text"))
        content = "".join(part["text"] for part in answers if not part.get("thought"))
    calls = (call["function"] for call in message.get("tool_calls") or ())
    written = [f"<tool_call>{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in calls]
    return "\n".join([content, *written])
