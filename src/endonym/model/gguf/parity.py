"""Whether llama.cpp reads a text and a conversation as the model was trained to."""

import json
import math
import statistics
import unicodedata
from collections.abc import Sequence
from typing import Literal

import torch
from tokenizers import Tokenizer

from endonym.data.conversations import Message, Prompt, as_functions
from endonym.model.chat.renderer import Format
from endonym.model.gguf.llama_cpp import post
from endonym.model.inference.wrapper import Network
from endonym.model.load import Vocabulary, context_of
from endonym.pipeline.errors import UserError
from endonym.text.english import built_in_english

_GAP = 0.2  # in probability, over the likeliest tokens

TRICKY = (
    "नेपाली भाषामा २०८१ सालको कुरा, र क्‍ष।",
    "Ինչո՞ւ և եւ ﬓ 1234,5։",
    "Mae'r tŷ'n ŵyl: an t-uisce, DON'T ﬁ ٣٤ ½.",
    "ภาษาไทย 中文 🙂\n\n  two  spaces\tand a tab \n1.  2 ",
)
UNNORMALISED = (
    "Mae dw\u0302r yn y ty\u0302. Vie\u0302\u0323t, \u1112\u1161\u11ab, \u0958\u09df\u212b",
    "\uff21\uff42 x\u00b2\u00a0caf\u00e9",
)
"""Text that Unicode normalisation changes: loose accents, Hangul jamo, full-width letters."""
NormalForm = Literal["NFC", "NFD", "NFKC", "NFKD"]
_FORMS: tuple[NormalForm, ...] = ("NFKC", "NFKD", "NFC", "NFD")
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


def check_ids(url: str, vocabulary: Vocabulary, texts: Sequence[str]) -> NormalForm | None:
    """Check that llama.cpp gives the tokenizer's ids for each text, or raise a `UserError`.

    llama.cpp applies no Unicode normaliser, and a GGUF file cannot ask for one. If the ids agree
    only once a text is in the tokenizer's normal form (NFC for Qwen), return that form.
    """
    plain, needed = vocabulary.plain, None
    normaliser = plain.normalizer.__getstate__().decode() if plain.normalizer else ""
    form = next((one for one in _FORMS if json.dumps(one) in normaliser), None)
    for text in texts:
        ours = plain.encode(text, add_special_tokens=False).ids
        if ours == (theirs := _ids(url, text)):
            continue
        normal = unicodedata.normalize(form, text) if form else text
        if normal != text and ours == (theirs := _ids(url, normal)):
            needed = form
            continue
        read = _as_read(plain, text)
        if plain.decode(ours).strip() != read:
            continue  # the vocabulary lacks one of its bytes, and the two drop it differently
        pairs = enumerate(zip(ours, theirs, strict=False))
        at = next((n for n, (one, other) in pairs if one != other), 0)
        cause = f" Its normaliser changes the text, and llama.cpp's does not: {normaliser}."
        raise UserError(
            f"llama.cpp gives other token ids than the model's tokenizer, from "
            f"{plain.decode(ours[at : at + 12])!r} on.{cause if read != normal.strip() else ''} "
            "The GGUF file would be a worse model, so use this one with transformers."
        )
    return needed


def _ids(url: str, text: str) -> list[int]:
    return list(post(url, "/tokenize", content=text, parse_special=False)["tokens"])


def _as_read(tokenizer: Tokenizer, text: str) -> str:
    """Return the text after the tokenizer's normaliser. SentencePiece writes a space as ▁."""
    if tokenizer.normalizer:
        text = tokenizer.normalizer.normalize_str(text).replace("▁", " ")
    return text.strip()


def check_chances(url: str, network: Network, vocabulary: Vocabulary) -> None:
    """That torch's reading of a file is the model that llama.cpp runs, up to its kernels' noise."""
    ids = [vocabulary.start, *vocabulary.plain.encode(built_in_english()[0]).ids[:48]]
    ids = ids[: context_of(network.model)]  # the server refuses a longer prompt
    gaps = []
    with torch.inference_mode():
        ours = network.logits(network.hidden(network.tensor([ids]))[0]).float().softmax(-1)
    for count in range(len(ids) - 2, 0, -8):
        likeliest = next_token_logprobs(url, ids[:count]).items()
        gaps.append(sum(abs(math.exp(p) - float(ours[count - 1, token])) for token, p in likeliest))
    if statistics.median(gaps) > _GAP:
        raise UserError(
            "transformers reads this GGUF file otherwise than llama.cpp does, so its likelihoods "
            "would be wrong. Score it with --scoring reply, and without bits per byte."
        )


def next_token_logprobs(url: str, ids: list[int]) -> dict[int, float]:
    """Ask llama.cpp's server for the log-probabilities of the 20 likeliest next tokens.

    It fails if the token that it writes is half a character. A grammar prevents that, and does not
    change the probabilities that it reports.
    """
    asked = {"n_predict": 1, "n_probs": 20, "temperature": 0, "grammar": "root ::= [a-z]"}
    try:
        (first,) = post(url, "/completion", prompt=ids, **asked)["completion_probabilities"]
        return {token["id"]: token["logprob"] for token in first["top_logprobs"]}
    except (OSError, LookupError) as error:
        raise UserError(
            f"llama-server gives no token probabilities ({error}). Update llama.cpp."
        ) from None


def check_prompts(url: str, form: Format, is_ours: bool, normal_form: NormalForm | None) -> None:
    """With and without a system prompt and tools, down to the one BOS. Ours needs no options."""
    for messages, tools in ((_TURNS, []), ([_SYSTEM, *_TURNS[:1]], []), (_TURNS[:1], [_TOOL])):
        if tools and not form.knows_tools:
            continue
        declared = {"tools": as_functions(tools)} if tools else {}
        thinking = {} if is_ours else {"chat_template_kwargs": {"enable_thinking": False}}
        text = post(url, "/apply-template", messages=messages, **declared, **thinking)["prompt"]
        text = unicodedata.normalize(normal_form, text) if normal_form else text
        theirs = post(url, "/tokenize", content=text, add_special=True)["tokens"]
        (encoded,) = form.encode([Prompt(messages, tools=tools)])
        if theirs != (ours := encoded.tolist()):
            served, trained = ("|".join(form.decode([n]) for n in ids) for ids in (theirs, ours))
            raise UserError(
                f"llama.cpp would prompt the model with the tokens {served!r}, and it was "
                f"trained with {trained!r}. Update llama.cpp, or use the model with transformers."
            )
