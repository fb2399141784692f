"""`tokenizer extend`: a model with more tokens for the language, each with rows to start from."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sampled_texts
from endonym.model.adapters import folder_of, is_adapter
from endonym.model.load import Vocabulary, ends_in, load_config, load_vocabulary
from endonym.model.safetensors_io import Stored, tensors_in, write_tensors
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import Source
from endonym.text.english import built_in_english
from endonym.text.tokens import encode, for_plain_text
from endonym.tokenizer.embedding_init import head_shifts
from endonym.tokenizer.merges import Extended, extend
from endonym.tokenizer.steps import ExtendTokenizer

_HELD = 20  # one document in so many is not learned from
FADING = 0.6
"""What follows a token depends most on how it ends."""
_HEAD = re.compile(r"embed_out|lm_head")
_BY_TOKEN = re.compile(r"embed_(tokens|in|out)|lm_head|wte|word_embeddings")


def extend_model(step: ExtendTokenizer, job: Job) -> Outcome:
    (base,) = job.sources["base"]
    if is_adapter(base):
        raise UserError(f"{base.name} is an adapter. Merge it first.")
    old, corpus = load_vocabulary(base), open_corpus(job, job.sources["corpus"])
    texts = sampled_texts(corpus, step.max_bytes)
    english = []
    if job.sources["english"]:
        english = sampled_texts(open_corpus(job, job.sources["english"]), step.max_bytes)
        english += built_in_english()
    held = texts[_HELD - 1 :: _HELD] or texts
    del texts[_HELD - 1 :: _HELD]
    extended = extend(old.plain, texts, english, step.add)
    _save_tokenizer(old, extended, job.out)
    if step.start == "fitted":
        _save_tokenizer(old, extended, draft := job.place("draft"))
        _save_weights(base, extended, draft, FADING)
        shifts = head_shifts(Source(base.name, draft, {}, ""), list(extended.pieces), texts, job)
        _save_weights(base, extended, job.out, FADING, shifts)
    else:
        _save_weights(base, extended, job.out, 1)

    new, trial = load_vocabulary(Source("the extended model", job.out, {}, "")).plain, held[:200]
    wanted = ((for_plain_text(extended.serialised), trial), (old.plain, built_in_english()))
    for tokenizer, some in wanted:
        if not np.array_equal(encode(new, some).values, encode(tokenizer, some).values):
            raise UserError("Reloaded, the extended tokenizer gives other ids than it should.")
    before, after = (len(encode(tokenizer, held).values) for tokenizer in (old.plain, new))
    return Outcome(
        summary=f"{step.add:,} more tokens; held-out text takes {after / before:.0%} of its former "
        "tokens. Train it next",
        warnings=unread_warnings([corpus]),
        licenses=sorted({*corpus.licenses, *(base.manifest.licenses if base.manifest else ())}),
        results={"share_of_tokens": after / before, "first_new_id": min(extended.pieces)},
    )


def _save_tokenizer(old: Vocabulary, extended: Extended, folder: Path) -> None:
    """Under no model's own class, which would build it anew in its own way."""
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(extended.serialised),
        chat_template=old.saved.chat_template,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
        **old.saved.special_tokens_map,
    ).save_pretrained(folder)


def _save_weights(
    base: Source,
    extended: Extended,
    folder: Path,
    fading: float,
    shifts: dict[int, Tensor] | None = None,
) -> None:
    """A new row is a mean of its pieces' rows, in every table that has one for each token.

    Where it is read, each piece weighs `fading` times the next. The head's rows get their `shifts`.
    """
    stored, config = tensors_in(folder_of(base)), load_config(base)
    text = config.get_text_config()
    size = max(text.vocab_size, max(extended.pieces) + 1)  # a padded table may have room
    tables = {
        k for k, t in stored.items() if _BY_TOKEN.search(k) and t.shape[:1] == [text.vocab_size]
    }
    if not tables:
        raise UserError(f"{base.name} has no table with a row for each token.")
    heads = {key for key in tables if _HEAD.search(key)}
    if not heads or getattr(config, "tie_word_embeddings", False):
        heads, written_only = {key for key in tables if "per_layer" not in key}, set()
    else:
        written_only = heads

    @cache
    def row(key: str, token: int) -> Tensor:
        return stored[key].read(slice(token, token + 1))[0].float()

    def make(key: str, rows: slice) -> Tensor:
        if key not in tables:
            return stored[key].read(rows)
        found = _padded(stored[key], rows)
        for token in range(rows.start, rows.stop):
            if pieces := extended.pieces.get(token):
                ratio = 1 if key in written_only else fading
                weights = ratio ** torch.arange(len(pieces), 0.0, -1)
                mean = weights / weights.sum() @ torch.stack([row(key, n) for n in pieces])
                found[token - rows.start] = mean + (shifts[token] if shifts and key in heads else 0)
        return found

    grown = {
        k: t._replace(shape=[size, *t.shape[1:]]) if k in tables else t for k, t in stored.items()
    }
    write_tensors(folder / "model.safetensors", grown, make)
    for name in ("vocab_size", "vocab_size_per_layer_input"):
        if hasattr(text, name):
            setattr(text, name, size)
    config.save_pretrained(folder)
    transformers.GenerationConfig(eos_token_id=ends_in(base) or None).save_pretrained(folder)


def _padded(table: Stored, rows: slice) -> Tensor:
    count = table.shape[0]
    old = table.read(slice(min(rows.start, count - 1), min(rows.stop, count)))
    old = old[: max(0, count - rows.start)]
    return torch.cat([old, old.new_zeros(rows.stop - rows.start - len(old), *old.shape[1:])])
