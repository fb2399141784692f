"""Choose the device that a model runs on, and its compute dtype."""

import torch


def device_kind() -> str:
    """Return "cuda" if there is a GPU, and "cpu" otherwise."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def pick_device(workers: int) -> torch.device:
    """Return the GPU if there is one, or else the CPU, and limit torch to `workers` threads."""
    torch.set_num_threads(workers)
    _keep_triton_out_of_eager_mode()
    return torch.device(device_kind())


def _keep_triton_out_of_eager_mode() -> None:
    """Make uncompiled models use only torch's prebuilt kernels.

    Recent torch builds a Triton kernel for the outer product in rotary embeddings, even in eager
    mode, and fails without a C compiler and Python.h. That product takes a negligible time.
    """
    native = getattr(torch.backends, "python_native", None)
    if native and "triton" in native.all_dsls and native.triton.enabled:
        native.triton.enabled = False


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware has bfloat16 matmuls. Without them, float32 is much faster."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def infers_in_bfloat16(device: torch.device) -> bool:
    """Return whether scoring and generation default to bfloat16. On a CPU they never do."""
    return device.type == "cuda" and has_fast_bfloat16(device)
