"""Check that llama.cpp agrees with transformers on token ids, chat prompts and probabilities.

A GGUF file that disagrees still runs, but is a worse model than the one that was trained.
"""

import json
import math
import statistics
import unicodedata
from collections.abc import Sequence
from typing import Literal

import torch
from tokenizers import Tokenizer

from endonym.data.conversations import Message, Prompt, as_openai_tools
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.gguf.llama_cpp import post_json
from endonym.model.inference.wrapper import InferenceModel
from endonym.model.load import TokenizerBundle, max_context_length
from endonym.pipeline.errors import UserError
from endonym.text.english import built_in_english

_MAX_PROBABILITY_GAP = 0.2  # absolute differences, summed over the likeliest tokens

TRICKY_TEXTS = (
    "नेपाली भाषामा २०८१ सालको कुरा, र क्‍ष।",
    "Ինչո՞ւ և եւ ﬓ 1234,5։",
    "Mae'r tŷ'n ŵyl: an t-uisce, DON'T ﬁ ٣٤ ½.",
    "ภาษาไทย 中文 🙂\n\n  two  spaces\tand a tab \n1.  2 ",
)
"""Text that tokenizers often split differently: combining marks, digits and white space."""
UNNORMALISED_TEXTS = (
    "Mae dw\u0302r yn y ty\u0302. Vie\u0302\u0323t, \u1112\u1161\u11ab, \u0958\u09df\u212b",
    "\uff21\uff42 x\u00b2\u00a0caf\u00e9",
)
"""Text that Unicode normalisation changes: loose accents, Hangul jamo, full-width letters."""
NormalForm = Literal["NFC", "NFD", "NFKC", "NFKD"]
_NORMAL_FORMS: tuple[NormalForm, ...] = ("NFKC", "NFKD", "NFC", "NFD")
_SYSTEM: Message = {"role": "system", "content": "Bore da"}
_TURNS: list[Message] = [
    {"role": role, "content": text}
    for role, text in zip(("user", "assistant", "user"), TRICKY_TEXTS, strict=False)
]
_TOOL = {
    "name": "weather",
    "description": "Եղանակը",
    "parameters": {"type": "object", "properties": {"town": {"type": "string"}}},
}


def check_token_ids(
    url: str, tokenizer: TokenizerBundle, texts: Sequence[str]
) -> NormalForm | None:
    """Check that llama.cpp gives the tokenizer's ids for each text, or raise a `UserError`.

    llama.cpp applies no Unicode normaliser, and a GGUF file cannot ask for one. If the ids agree
    only once a text is in the tokenizer's normal form (NFC for Qwen), return that form.
    """
    raw = tokenizer.raw
    normaliser = raw.normalizer.__getstate__().decode() if raw.normalizer else ""
    normal_form = next((form for form in _NORMAL_FORMS if json.dumps(form) in normaliser), None)
    required_form = None
    for text in texts:
        expected_ids = raw.encode(text, add_special_tokens=False).ids
        server_ids = _tokenize_on_server(url, text)
        if server_ids == expected_ids:
            continue
        normalised = unicodedata.normalize(normal_form, text) if normal_form else text
        if normalised != text:
            server_ids = _tokenize_on_server(url, normalised)
            if server_ids == expected_ids:
                required_form = normal_form
                continue
        tokenizer_input = _apply_normaliser(raw, text)
        if raw.decode(expected_ids).strip() != tokenizer_input:
            continue  # the vocabulary lacks one of the text's bytes, and each drops it differently
        pairs = enumerate(zip(expected_ids, server_ids, strict=False))
        first_mismatch = next((index for index, (left, right) in pairs if left != right), 0)
        excerpt = raw.decode(expected_ids[first_mismatch : first_mismatch + 12])
        cause = ""
        if tokenizer_input != normalised.strip():
            cause = f" llama.cpp does not apply the tokenizer's normaliser: {normaliser}."
        raise UserError(
            f"llama.cpp gives other token ids than the model's tokenizer, starting at {excerpt!r}."
            f"{cause} The GGUF file would be a worse model, so use the model with transformers."
        )
    return required_form


def _tokenize_on_server(url: str, text: str) -> list[int]:
    return list(post_json(url, "/tokenize", content=text, parse_special=False)["tokens"])


def _apply_normaliser(tokenizer: Tokenizer, text: str) -> str:
    """Return the text after the tokenizer's normaliser. SentencePiece writes a space as ▁."""
    if tokenizer.normalizer:
        text = tokenizer.normalizer.normalize_str(text).replace("▁", " ")
    return text.strip()


def check_probabilities(url: str, model: InferenceModel, tokenizer: TokenizerBundle) -> None:
    """Check that a GGUF file loaded in torch predicts what llama.cpp does, or raise a `UserError`.

    Next-token probabilities are compared at several positions of one English text. Small
    differences are allowed, because the two use different kernels.
    """
    ids = [tokenizer.bos_id, *tokenizer.raw.encode(built_in_english()[0]).ids[:48]]
    ids = ids[: max_context_length(model.hf_model)]  # the server rejects a longer prompt
    with torch.inference_mode():
        probs = (
            model.logits(model.hidden_states(model.int_tensor([ids]))[0]).float().softmax(-1)
        )  # (T, V)
    gaps = []
    for length in range(len(ids) - 2, 0, -8):
        differences = (
            abs(math.exp(logprob) - float(probs[length - 1, token]))
            for token, logprob in next_token_logprobs(url, ids[:length]).items()
        )
        gaps.append(sum(differences))
    if statistics.median(gaps) > _MAX_PROBABILITY_GAP:
        raise UserError(
            "transformers and llama.cpp give different probabilities for this GGUF file, so its "
            "likelihoods would be wrong. Score it with --scoring reply, and without bits per byte."
        )


def next_token_logprobs(url: str, ids: list[int]) -> dict[int, float]:
    """Ask llama.cpp's server for the log-probabilities of the 20 likeliest next tokens.

    The server fails if the token that it generates is an incomplete UTF-8 character. A grammar
    prevents that, and does not change the probabilities that it reports.
    """
    options = {"n_predict": 1, "n_probs": 20, "temperature": 0, "grammar": "root ::= [a-z]"}
    try:
        (first,) = post_json(url, "/completion", prompt=ids, **options)["completion_probabilities"]
        return {token["id"]: token["logprob"] for token in first["top_logprobs"]}
    except (OSError, LookupError) as error:
        raise UserError(
            f"llama-server gives no token probabilities ({error}). Update llama.cpp."
        ) from None


def check_prompts(
    url: str, renderer: ChatRenderer, is_wrapped: bool, normal_form: NormalForm | None
) -> None:
    """Check that llama.cpp renders chats to the ids used in training, or raise a `UserError`.

    It tries conversations with and without a system prompt and tools, and compares every id,
    including BOS. A template from `wrap_chat_template` turns thinking off itself, so it must pass
    with no request options.
    """
    thinking = {} if is_wrapped else {"chat_template_kwargs": {"enable_thinking": False}}
    for messages, tools in ((_TURNS, []), ([_SYSTEM, *_TURNS[:1]], []), (_TURNS[:1], [_TOOL])):
        if tools and not renderer.supports_tools:
            continue
        options = {"tools": as_openai_tools(tools)} if tools else {}
        text = post_json(url, "/apply-template", messages=messages, **options, **thinking)["prompt"]
        text = unicodedata.normalize(normal_form, text) if normal_form else text
        server_ids = post_json(url, "/tokenize", content=text, add_special=True)["tokens"]
        expected_ids = renderer.encode([Prompt(messages, tools=tools)])[0].tolist()
        if server_ids != expected_ids:
            served, trained = (
                "|".join(renderer.decode([token]) for token in ids)
                for ids in (server_ids, expected_ids)
            )
            raise UserError(
                f"llama.cpp would prompt the model with the tokens {served!r}, but it was "
                f"trained with {trained!r}. Update llama.cpp, or use the model with transformers."
            )
