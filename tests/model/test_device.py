import pytest
import torch

from endonym.model.device import pick_device


@pytest.mark.skipif(
    not hasattr(torch.backends, "python_native"),
    reason="this torch has no Triton kernels in eager mode",
)
def test_eager_mode_builds_no_triton_kernel_and_so_needs_no_c_compiler():
    torch.backends.python_native.triton.enabled = True
    pick_device(1)
    assert not torch.backends.python_native.triton.enabled
