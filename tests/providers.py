"""Scripted servers that imitate the parameters, errors and replies of six real providers.

The rules and the wording of the errors are from each provider's documentation or source, or from
responses that its users have quoted. No real server was contacted. A provider's `model` returns the
reply's text for a request. Each provider refuses any prompt that contains `BLOCKED`.
"""

import json

from scripted import ScriptedServer

KEY = "sk-Zq81mN4vB7xC0pL2aS5dF9gH"
BLOCKED = "dynamite"
REASONING = 600  # tokens that a reasoning model spends before it answers
_STANDARD = {"model", "messages", "tools", "stop", "temperature", "top_p", "reasoning_effort"}
_STANDARD |= {"max_tokens", "max_completion_tokens"}


def error(message, status=400, **fields):
    return status, {"error": {"message": message, **fields}}


def completion(content, finish="stop", usage=None, **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5} | (usage or {})
    return 200, {"choices": [choice | {"finish_reason": finish}], "usage": usage}


class Provider(ScriptedServer):
    name = "teacher"

    def __init__(self):
        super().__init__()
        self.model = lambda request: request["messages"][-1]["content"]

    def respond(self, request):
        return self.answer(request, BLOCKED in json.dumps(request["messages"]))


class OpenAI(Provider):
    """A reasoning model of the o-series, whose reasoning cannot be turned off."""

    def list_models(self):
        return error("Missing scopes: api.model.read.", 403)

    def answer(self, request, is_blocked):
        for name in request.keys() - _STANDARD - {"seed", "logprobs", "top_logprobs"}:
            return error(f"Unknown parameter: '{name}'.", param=name, code="unknown_parameter")
        if "max_tokens" in request:
            return error(
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead."
            )
        for name in request.keys() & {"temperature", "top_p", "stop"}:
            return error(f"Unsupported parameter: '{name}' is not supported with this model.")
        if "logprobs" in request:
            return error("You are not allowed to request logprobs from this model", 403)
        if (effort := request.get("reasoning_effort", "low")) in ("none", "minimal"):
            return error(f"Unsupported value: 'reasoning_effort' does not support '{effort}'.")
        if is_blocked:
            message = (
                "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
            )
            return error(message, code="invalid_prompt")
        if (limit := request["max_completion_tokens"]) < 16:
            return error(
                "Could not finish the message because max_tokens or model output limit was reached."
            )
        reasoning_tokens = min(limit, REASONING)
        usage = {
            "completion_tokens": reasoning_tokens,
            "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
        }
        if limit <= REASONING:
            return completion("", "length", usage)
        return completion(self.model(request), usage=usage)


class Claude45(Provider):
    """Anthropic ignores the fields that it does not know, and lists models by another API."""

    def list_models(self):
        return error("Invalid bearer token", 401, type="authentication_error")

    def answer(self, request, is_blocked):
        if {"temperature", "top_p"} <= request.keys():
            return error("`temperature` and `top_p` cannot both be specified for this model.")
        if any(not stop.strip() for stop in request.get("stop", ())):
            return error("stop_sequences: each stop sequence must contain non-whitespace")
        if is_blocked:
            return error("Output blocked by content filtering policy")
        return completion(self.model(request))


class ClaudeOpus47(Claude45):
    def answer(self, request, is_blocked):
        for name in request.keys() & {"temperature", "top_p"}:
            return error(f"`{name}` is deprecated for this model.")
        return super().answer(request, is_blocked)


class Gemini(Provider):
    """Errors come in a list, and reasoning is counted only in the total."""

    def list_models(self):
        return 400, [error("Request contains an invalid argument.")[1]]

    def answer(self, request, is_blocked):
        if unknown := sorted(request.keys() - _STANDARD):
            lines = (
                f'Invalid JSON payload received. Unknown name "{n}": Cannot find field.'
                for n in unknown
            )
            return 400, [error("\n".join(lines), code=400)[1]]
        if is_blocked:
            return 200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
        if request.get("reasoning_effort") == "none":
            return completion(self.model(request))
        if request["max_tokens"] <= REASONING:  # It has time for the first letter only.
            usage = {"completion_tokens": 1, "total_tokens": 10 + request["max_tokens"]}
            return completion(self.model(request)[:1], "length", usage)
        text = f"<thought>Let me see.</thought>{self.model(request)}"
        return completion(text, usage={"total_tokens": 15 + REASONING})


class OpenRouter(Provider):
    """Each prompt's first try fails inside a 200. A reply comes in parts, with no usage."""

    def __init__(self):
        super().__init__()
        self.tried = set()

    def list_models(self):
        return 200, [{"id": self.name}, {"id": "other"}]

    def answer(self, request, is_blocked):
        if is_blocked:
            message = 'teacher requires moderation on OpenAI. Your input was flagged for "illicit"'
            return error(message, 403, code=403, metadata={"flagged_input": BLOCKED})
        if (prompt := json.dumps(request["messages"])) not in self.tried:
            self.tried.add(prompt)
            failure = error("Provider returned error", code=502)[1]
            partial_choice = {"message": {"content": "Half"}, "finish_reason": "error"} | failure
            return 200, failure if len(self.tried) % 2 else {"choices": [partial_choice]}
        text = self.model(request)
        parts = [{"type": "text", "text": part} for part in (text[:1], text[1:])]
        _, body = completion([{"type": "thinking", "thinking": "Let me see."}, *parts])
        return 200, {"choices": body["choices"]}


class Ollama(Provider):
    """It thinks unless it is told not to. It has no filter."""

    def list_models(self):
        return 200, {"data": [{"id": f"{self.name}:latest", "owned_by": "library", "created": 1}]}

    def answer(self, request, is_blocked):
        if (effort := request.get("reasoning_effort", "high")) not in (
            "high",
            "medium",
            "low",
            "none",
        ):
            return error(f"invalid reasoning value: '{effort}'")
        if effort != "none":
            return completion("", "length", reasoning="Let me see. Wait. Let me see.")
        if is_blocked:
            return error("the input length exceeds the context length")
        return completion(self.model(request))


class Vllm(Provider):
    """With no reasoning parser, and a chat template that writes the opening tag itself."""

    context = 4096

    def list_models(self):
        model_info = {
            "id": self.name,
            "owned_by": "vllm",
            "root": "/m",
            "max_model_len": self.context,
        }
        return 200, {"data": [model_info]}

    def answer(self, request, is_blocked):
        tokens = 5000 if is_blocked else 10
        if tokens + (request["max_tokens"] or 1) > self.context:
            message = f"This model's maximum context length is {self.context} tokens."
            return 400, {
                "object": "error",
                "message": message,
                "type": "BadRequestError",
                "code": 400,
            }
        return completion(f"Let me see.\n</think>\n\n{self.model(request)}")


PROVIDERS = [OpenAI, Claude45, ClaudeOpus47, Gemini, OpenRouter, Ollama, Vllm]
