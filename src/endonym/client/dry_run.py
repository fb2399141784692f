"""A chat client that sends nothing, and estimates the tokens and cost of a real run."""

import json

from endonym.client.base import ChatClient, Completion, ExpectedReply
from endonym.client.settings import EndpointSettings
from endonym.data.conversations import Prompt, Reply
from endonym.pipeline.manifest import StepResult

_CHAT_TEMPLATE_TOKENS = 12  # what a chat template adds around the messages


class DryRunClient(ChatClient):
    """Answers each prompt with the reply that the caller expects, and counts the tokens."""

    name = ""
    identity = "dry run"
    is_dry_run = True

    def __init__(self) -> None:
        self._requests, self._tokens_in, self._tokens_out = 0, 0.0, 0.0

    async def complete(self, prompt: Prompt, expected: ExpectedReply | None = None) -> Completion:
        """Count the request, and return the expected text as its reply."""
        expected = expected or ExpectedReply()
        self.count(prompt, expected)
        return Completion(Reply(expected.text))

    def count(self, prompt: Prompt, expected: ExpectedReply) -> None:
        """Add one request to the estimate."""
        texts = [message["content"] for message in prompt.messages]
        if prompt.tools:
            texts.append(json.dumps(prompt.tools))
        reply_tokens = _estimate_tokens(expected.text) * expected.token_ratio
        self._requests += 1
        self._tokens_in += _CHAT_TEMPLATE_TOKENS + sum(map(_estimate_tokens, texts))
        self._tokens_out += min(prompt.max_tokens, reply_tokens)

    def result(self, settings: EndpointSettings, item_count: int) -> StepResult:
        """Return the estimate as the result of a step."""
        tokens_in, tokens_out = round(self._tokens_in), round(self._tokens_out)
        cost = settings.cost(tokens_in, tokens_out) if settings.price else None
        cost_text = "give --price for a cost" if cost is None else f"a cost of about {cost:,.2f}"
        return StepResult(
            summary=f"{item_count:,} items need {self._requests:,} requests if each passes on its "
            f"first attempt: about {tokens_in:,} tokens in and {tokens_out:,} out; {cost_text}. "
            "Retries and reasoning cost more, and cached replies are free. No request was sent.",
            results={
                "items": item_count,
                "requests": self._requests,
                "cost": cost,
                "tokens_in": tokens_in,
                "tokens_out": tokens_out,
            },
        )


def _estimate_tokens(text: str) -> float:
    """Estimate a token count. Large vocabularies average four bytes per token in most scripts."""
    return len(text.encode()) / 4
