"""Where a model runs, and in what precision."""

from typing import Any

import torch

_LOGITS = {"cpu": 2**25, "cuda": 2**29}


def pick_device(workers: int) -> torch.device:
    """The GPU if there is one, and otherwise `workers` cores."""
    torch.set_num_threads(workers)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def rows_at_once(model: Any, context: int) -> int:
    """How many rows are trained together. Their logits are what fills the memory."""
    vocabulary = model.config.get_text_config().vocab_size
    return max(1, _LOGITS[model.device.type] // (max(vocabulary, 2**14) * context))


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Where it does not, float32 is much faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
