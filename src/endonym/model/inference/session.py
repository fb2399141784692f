"""A model, loaded and made ready to score and to write."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from endonym.model.chat.renderer import Format
from endonym.model.device import infers_in_bfloat16, pick_device
from endonym.model.inference.generate import Writer
from endonym.model.inference.optimize import for_inference
from endonym.model.inference.score import Scorer
from endonym.model.load import Vocabulary, context_of, ends_of, load_model, load_vocabulary
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source

MAX_CONTEXT = 8192


class Session(NamedTuple):
    vocabulary: Vocabulary
    writer: Writer
    scorer: Scorer
    dtype: str


@contextmanager
def opened(
    source: Source, workers: int, scratch: Path, dtype: str = "auto", context: int | None = None
) -> Iterator[Session]:
    """What it has scored or written stays in `scratch`, for a run that resumes."""
    device = pick_device(workers)
    if dtype == "auto":
        dtype = "bfloat16" if infers_in_bfloat16(device) else "float32"
    vocabulary, model = load_vocabulary(source), load_model(source, getattr(torch, dtype))
    limit = context_of(model) or MAX_CONTEXT
    if (context := context or min(limit, MAX_CONTEXT)) > limit:
        raise UserError(f"{source.name} reads {limit:,} tokens at most. Lower --context.")
    form = Format(vocabulary, ends_of(model))
    try:
        with closing(Cache(scratch / f"{dtype}.sqlite")) as cache:
            network = for_inference(model, device)
            writer = Writer(network, form, context, cache)
            yield Session(vocabulary, writer, Scorer(network, vocabulary, context, cache), dtype)
    except FloatingPointError:
        raise UserError(f"{source.name} gives no finite score in {dtype}.") from None
    except torch.OutOfMemoryError:
        raise UserError(
            f"{source.name} does not fit the GPU in {dtype} with a context of {context:,}. "
            "Lower --context, or end whatever else is using the GPU."
        ) from None
