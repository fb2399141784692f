"""Whether llama.cpp reads a text and a conversation as the model was trained to."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress

import torch

from endonym.data.conversations import Message, Prompt, as_functions
from endonym.model.chat import Format
from endonym.model.llama import post
from endonym.model.load import Vocabulary
from endonym.model.network import Network
from endonym.pipeline.errors import UserError
from endonym.text.english import built_in_english

_GAP = 0.2  # in probability, over the likeliest tokens

TRICKY = (
    "नेपाली भाषामा २०८१ सालको कुरा, र क्‍ष।",
    "Ինչո՞ւ և եւ ﬓ 1234,5։",
    "Mae'r tŷ'n ŵyl: an t-uisce, DON'T ﬁ ٣٤ ½.",
    "ภาษาไทย 中文 🙂\n\n  two  spaces\tand a tab \n1.  2 ",
)
_SYSTEM: Message = {"role": "system", "content": "Bore da"}
_TURNS: list[Message] = [
    {"role": role, "content": text}
    for role, text in zip(("user", "assistant", "user"), TRICKY, strict=False)
]
_TOOL = {
    "name": "weather",
    "description": "Եղանակը",
    "parameters": {"type": "object", "properties": {"town": {"type": "string"}}},
}


def check_ids(url: str, vocabulary: Vocabulary, texts: Sequence[str]) -> None:
    """A byte that the vocabulary lacks is left out of the trial: the two drop it differently."""
    plain = vocabulary.plain
    for text in texts:
        ours = plain.encode(text, add_special_tokens=False).ids
        if plain.decode(ours).strip() != text.strip():
            continue
        theirs = post(url, "/tokenize", content=text, parse_special=False)["tokens"]
        if ours != theirs:
            at = next(
                (n for n, pair in enumerate(zip(ours, theirs, strict=False)) if len(set(pair)) > 1),
                0,
            )
            raise UserError(
                f"llama.cpp gives other token ids than the model's tokenizer, from "
                f"{plain.decode(ours[at : at + 12])!r} on. The file would be a worse model."
            )


def check_chances(url: str, network: Network, vocabulary: Vocabulary) -> None:
    """That torch's reading of a file is the model that llama.cpp runs, up to its kernels' noise."""
    ids = [vocabulary.start, *vocabulary.plain.encode(built_in_english()[0]).ids[:48]]
    gaps = []
    with torch.inference_mode():
        ours = network.logits(network.hidden(network.tensor([ids]))[0]).float().softmax(-1)
    for count in range(8, len(ids), 8):
        asked = {"prompt": ids[:count], "n_predict": 1, "n_probs": 20, "temperature": 0}
        with suppress(OSError, LookupError):  # it fails where its next token is half a letter
            likeliest = post(url, "/completion", **asked)["completion_probabilities"][0][
                "top_logprobs"
            ]
            gaps.append(
                sum(
                    abs(math.exp(t["logprob"]) - float(ours[count - 1, t["id"]])) for t in likeliest
                )
            )
    if gaps and statistics.median(gaps) > _GAP:
        raise UserError(
            "transformers reads this GGUF file otherwise than llama.cpp does, so its likelihoods "
            "would be wrong. Score it with --scoring reply, and without bits per byte."
        )


def check_prompts(url: str, form: Format, is_ours: bool) -> None:
    """With and without a system prompt and tools, down to the one BOS. Ours needs no options."""
    for messages, tools in ((_TURNS, []), ([_SYSTEM, *_TURNS[:1]], []), (_TURNS[:1], [_TOOL])):
        if tools and not form.knows_tools:
            continue
        declared = {"tools": as_functions(tools)} if tools else {}
        thinking = {} if is_ours else {"chat_template_kwargs": {"enable_thinking": False}}
        text = post(url, "/apply-template", messages=messages, **declared, **thinking)["prompt"]
        theirs = post(url, "/tokenize", content=text, add_special=True)["tokens"]
        (ours,) = form.encode([Prompt(messages, tools=tools)])
        if theirs != ours.tolist():
            raise UserError(
                f"llama.cpp would prompt the model with {form.decode(theirs)!r}, and it was "
                f"trained with {form.decode(ours.tolist())!r}."
            )
