"""Where a model runs, and in what precision."""

import torch


def device_kind() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def pick_device(workers: int) -> torch.device:
    """The GPU if there is one, and otherwise `workers` cores."""
    torch.set_num_threads(workers)
    return torch.device(device_kind())


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16. Where it does not, float32 is much faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def infers_in_bfloat16(device: torch.device) -> bool:
    """The default for scoring and writing. On a CPU it is float32, whatever the hardware."""
    return device.type == "cuda" and has_fast_bfloat16(device)
