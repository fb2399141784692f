"""Moves the head's new rows until the model expects each token as often as the text has it.

A head has no bias. But the hidden states have a direction in which they all agree, and a step
along it serves as one.
"""

import numpy as np
import torch
from torch import Tensor

from endonym.model.device import infers_in_bfloat16, pick_device
from endonym.model.inference.wrapper import Network
from endonym.model.load import context_of, load_model, load_vocabulary
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source
from endonym.text.tokens import encode

_COUNTED = 5_000_000  # characters
_TOKENS, _ROW = 1024, 128  # that the model reads in a round
_ROUNDS, _STEPS = 2, 4  # a tied head's rows are read too, which moves the hidden states
_RIDGE = 64


@torch.no_grad()
def head_shifts(source: Source, new: list[int], texts: list[str], job: Job) -> dict[int, Tensor]:
    """What to add to each new token's row."""
    device, vocabulary = pick_device(job.workers), load_vocabulary(source)
    half = infers_in_bfloat16(device)
    model = load_model(source, torch.bfloat16 if half else torch.float32).to(device).eval()
    network, head = Network(model), model.get_output_embeddings().weight
    ids = encode(vocabulary.plain, texts[:: 1 + sum(map(len, texts)) // _COUNTED]).values
    counts = np.bincount(ids, minlength=len(head)) + 0.5
    wanted = torch.from_numpy(counts / counts.sum())[new].float().to(device)

    length = min(_ROW, len(ids), (context_of(model) or _ROW) - 1)
    starts = np.linspace(0, len(ids) - length, _TOKENS // length).astype(int)
    rows = [[vocabulary.start, *ids[at : at + length].tolist()] for at in starts]
    first = head[new].float()
    shifts = torch.zeros_like(first)
    for _ in range(_ROUNDS):
        hidden = torch.cat([network.hidden(network.tensor([row]))[0, 1:] for row in rows])
        common = _common(hidden.float())
        for _ in range(_STEPS):
            parts = (network.logits(some).float().softmax(-1) for some in hidden.split(_ROW))
            expected = torch.stack([part[:, new].sum(0) for part in parts]).sum(0) / len(hidden)
            shifts += (wanted / expected.clamp(min=1e-20)).log()[:, None] * common
            head[new] = (first + shifts).to(head.dtype)
    return dict(zip(new, shifts.cpu(), strict=True))


def _common(hidden: Tensor) -> Tensor:
    """A short vector whose product with each of these is near 1."""
    ridge = _RIDGE * hidden.var() * torch.eye(hidden.shape[1], device=hidden.device)
    found = torch.linalg.solve(hidden.T @ hidden + ridge, hidden.sum(0))
    return found / (hidden @ found).mean()
