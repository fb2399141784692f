"""What a run would ask of a server, counted without asking."""

import json
from dataclasses import dataclass

from endonym.client.settings import Asking
from endonym.data.conversations import Prompt
from endonym.pipeline.manifest import Outcome

_TEMPLATE = 12  # tokens around a conversation's turns


@dataclass
class Estimate:
    requests: int = 0
    tokens_in: float = 0
    tokens_out: float = 0

    def add(self, prompt: Prompt, likely: str, wordiness: float = 1) -> None:
        """English that stands in for a reply in another language counts `wordiness` times."""
        said = [message["content"] for message in prompt.messages]
        said += [json.dumps(prompt.tools)] if prompt.tools else []
        self.requests += 1
        self.tokens_in += _TEMPLATE + sum(map(_tokens, said))
        self.tokens_out += min(prompt.max_tokens, _tokens(likely) * wordiness)

    def outcome(self, settings: Asking, items: int) -> Outcome:
        tokens = round(self.tokens_in), round(self.tokens_out)
        cost = settings.cost(*tokens) if settings.price else None
        priced = "give --price for a cost" if cost is None else f"a cost of about {cost:,.2f}"
        results = {"items": items, "requests": self.requests, "cost": cost}
        return Outcome(
            summary=f"{items:,} items need {self.requests:,} requests if all pass at once: about "
            f"{tokens[0]:,} tokens in and {tokens[1]:,} out; {priced}. Repairs and thinking add "
            "to that, and replies saved earlier take from it. Nothing was asked.",
            results=results | {"tokens_in": tokens[0], "tokens_out": tokens[1]},
        )


def _tokens(text: str) -> float:
    """Large vocabularies take about four bytes a token, in most scripts."""
    return len(text.encode()) / 4
