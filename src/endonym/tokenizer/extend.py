"""`tokenizer extend`: add tokens for a language to a model, and initialise their embeddings."""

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
from endonym.model.adapters import is_adapter, weights_folder
from endonym.model.load import TokenizerBundle, load_config, load_stop_token_ids, load_tokenizer
from endonym.model.safetensors_io import StoredTensor, list_tensors, write_tensors
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import Source
from endonym.text.english import built_in_english
from endonym.text.tokens import encode_texts, plain_text_tokenizer
from endonym.tokenizer.embedding_init import fit_head_shifts
from endonym.tokenizer.merges import ExtendedTokenizer, continue_bpe
from endonym.tokenizer.steps import ExtendTokenizer

_HOLD_OUT_EVERY = 20  # documents
_FITTED_DECAY = 0.6
"""In a fitted input embedding, each piece has this weight relative to the next piece, because what
follows a token depends most on how the token ends."""
_HEAD_PATTERN = re.compile(r"embed_out|lm_head")
_EMBEDDING_PATTERN = re.compile(r"embed_(tokens|in|out)|lm_head|wte|word_embeddings")


def extend_model(step: ExtendTokenizer, job: Job) -> StepResult:
    """Learn the new tokens, save the larger model, and check that its tokenizer reloads."""
    (base,) = job.sources["base"]
    if is_adapter(base):
        raise UserError(
            f"{base.name} is an adapter, and only a full model can be extended. "
            "Merge it first, with `endonym merge`."
        )
    original, corpus = load_tokenizer(base), open_corpus(job, job.sources["corpus"])
    texts = sampled_texts(corpus, step.max_bytes)
    english = []
    if job.sources["english"]:
        english = sampled_texts(open_corpus(job, job.sources["english"]), step.max_bytes)
        english += built_in_english()
    held_out = texts[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY] or texts
    del texts[_HOLD_OUT_EVERY - 1 :: _HOLD_OUT_EVERY]

    extended = continue_bpe(original.raw, texts, english, step.add)
    _save_tokenizer(original, extended, job.out)
    if step.start == "fitted":
        # Fitting runs the extended model, so save a first version of it to load.
        draft = job.scratch_dir("draft")
        _save_tokenizer(original, extended, draft)
        _save_weights(base, extended, draft, _FITTED_DECAY)
        draft_model = Source(base.name, draft, {}, "")
        shifts = fit_head_shifts(draft_model, list(extended.pieces), texts, job)
        _save_weights(base, extended, job.out, _FITTED_DECAY, shifts)
    else:
        _save_weights(base, extended, job.out, decay=1)

    reloaded = load_tokenizer(Source("the extended model", job.out, {}, "")).raw
    _check_same_ids(reloaded, plain_text_tokenizer(extended.serialised), held_out[:200])
    _check_same_ids(reloaded, original.raw, built_in_english())
    tokens_before = len(encode_texts(original.raw, held_out).values)
    token_ratio = len(encode_texts(reloaded, held_out).values) / tokens_before
    return StepResult(
        summary=f"{step.add:,} tokens added; held-out text now needs {token_ratio:.0%} as many "
        "tokens. Train the model next",
        warnings=unread_warnings([corpus]),
        licenses=sorted({*corpus.licenses, *(base.manifest.licenses if base.manifest else ())}),
        results={"share_of_tokens": token_ratio, "first_new_id": min(extended.pieces)},
    )


def _check_same_ids(reloaded: Tokenizer, expected: Tokenizer, texts: list[str]) -> None:
    if not np.array_equal(
        encode_texts(reloaded, texts).values, encode_texts(expected, texts).values
    ):
        raise UserError(
            "The extended tokenizer gives wrong token ids after it is saved and loaded again. "
            "Train this base model with its original tokenizer."
        )


def _save_tokenizer(original: TokenizerBundle, extended: ExtendedTokenizer, folder: Path) -> None:
    """Save it as a generic tokenizer. A model's own class would rebuild it in its own way."""
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(extended.serialised),
        chat_template=original.hf.chat_template,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],
        **original.hf.special_tokens_map,
    ).save_pretrained(folder)


def _save_weights(
    base: Source,
    extended: ExtendedTokenizer,
    folder: Path,
    decay: float,
    head_shifts: dict[int, Tensor] | None = None,
) -> None:
    """Save the base model with a row for each new token in every embedding matrix.

    A new row is a weighted mean of the rows of the token's pieces. In an input embedding, each
    piece weighs `decay` times as much as the next. In an untied output head, all weigh the same.
    `head_shifts` are added to the rows of the output head, whether it is tied or not.
    """
    tensors, config = list_tensors(weights_folder(base)), load_config(base)
    text_config = config.get_text_config()
    # A padded embedding matrix may already have enough rows.
    vocab_size = max(text_config.vocab_size, max(extended.pieces) + 1)
    embedding_keys = {
        key
        for key, tensor in tensors.items()
        if _EMBEDDING_PATTERN.search(key) and tensor.shape[:1] == [text_config.vocab_size]
    }
    if not embedding_keys:
        raise UserError(
            f"No embedding matrix was found in {base.name}, so its architecture cannot be "
            "extended. Train it with its original tokenizer."
        )
    head_keys = {key for key in embedding_keys if _HEAD_PATTERN.search(key)}
    is_tied = not head_keys or getattr(config, "tie_word_embeddings", False)
    if is_tied:
        head_keys = {key for key in embedding_keys if "per_layer" not in key}

    @cache
    def read_row(key: str, token: int) -> Tensor:
        return tensors[key].read(slice(token, token + 1))[0].float()

    def new_row(key: str, token: int) -> Tensor:
        pieces, is_head = extended.pieces[token], key in head_keys
        ratio = 1 if is_head and not is_tied else decay
        weights = ratio ** torch.arange(len(pieces), 0.0, -1)
        mean = weights / weights.sum() @ torch.stack([read_row(key, piece) for piece in pieces])
        return mean + (head_shifts[token] if head_shifts and is_head else 0)

    def make_rows(key: str, rows: slice) -> Tensor:
        if key not in embedding_keys:
            return tensors[key].read(rows)
        chunk = _read_zero_padded(tensors[key], rows)
        for token in range(rows.start, rows.stop):
            if token in extended.pieces:
                chunk[token - rows.start] = new_row(key, token)
        return chunk

    resized = dict(tensors)
    for key in embedding_keys:
        resized[key] = tensors[key]._replace(shape=[vocab_size, *tensors[key].shape[1:]])
    write_tensors(folder / "model.safetensors", resized, make_rows)
    for name in ("vocab_size", "vocab_size_per_layer_input"):
        if hasattr(text_config, name):
            setattr(text_config, name, vocab_size)
    config.save_pretrained(folder)
    stop_ids = load_stop_token_ids(base)
    transformers.GenerationConfig(eos_token_id=stop_ids or None).save_pretrained(folder)


def _read_zero_padded(matrix: StoredTensor, rows: slice) -> Tensor:
    """Read rows of a matrix, with zeros for the rows that lie past its end."""
    num_rows = matrix.shape[0]
    # At least one row is read, which gives the padding its dtype and width.
    existing = matrix.read(slice(min(rows.start, num_rows - 1), min(rows.stop, num_rows)))
    existing = existing[: max(0, num_rows - rows.start)]
    padding = existing.new_zeros(rows.stop - rows.start - len(existing), *existing.shape[1:])
    return torch.cat([existing, padding])
