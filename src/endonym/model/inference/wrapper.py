"""Wrap a transformers model so that its body and its output head can be run separately.

Logits are then computed only at the positions that need them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from endonym.model.inference.attention import (
    BACKEND_KWARG,
    AttentionBackend,
    TreeAttention,
    UnsupportedAttentionError,
    use_attention_backends,
)

# cuDNN's kernel is left out: it makes a new plan for every shape, and few batches share a shape.
SDPA_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_SUPPORTED_LAYER_TYPES = {"full_attention", "sliding_attention"}


class LayerKVSpec(NamedTuple):
    """What one attention layer stores in the KV cache for each token."""

    owner: Any
    """The layer that computes the keys and values: this one, or an earlier one that it reuses."""
    num_heads: int
    key_dim: int
    value_dim: int


class _ReachedHead(Exception):
    """Ends the model's forward pass at the output head, and carries the head's input."""


class InferenceModel:
    """A causal language model, with the fast paths that are known to work for it.

    Nothing is assumed from the architecture's name. The constructor tries each fast path on a tiny
    input, and enables it only if it matches the model's own forward pass.
    """

    def __init__(self, hf_model: Any) -> None:
        self.hf_model, self.config = hf_model, hf_model.config.get_text_config()
        self._head = hf_model.get_output_embeddings()
        self.device = self._head.weight.device
        ids = self.int_tensor([[5, 9, 7, 3], [5, 9, 4, 8]])
        with torch.no_grad():
            logits = hf_model(input_ids=ids, use_cache=False).logits[1]  # (T, V)
            hidden = self.hidden_states(ids)[1]  # (T, C)
            self.dtype = hidden.dtype
            self.hidden_size, self.vocab_size = hidden.shape[1], logits.shape[1]
            self._tolerance = 1e-4 if logits.dtype == torch.float32 else 5e-2
            self.has_plain_head = self.is_close(self._head_with_softcap(hidden), logits)
            """Whether the logits are simply the head's output, with an optional softcap."""
            self.kv_specs = self._probe_kv_specs(hidden)
            """The KV cache spec of each attention layer. It is empty if the model does not support
            attention backends, as with recurrent layers, ALiBi or an attention softcap."""

    def int_tensor(self, values: Any) -> Tensor:
        """Convert ids or indices to an int64 tensor on the model's device."""
        return torch.as_tensor(values, dtype=torch.int64, device=self.device)

    def hidden_states(self, ids: Tensor, backend: AttentionBackend | None = None) -> Tensor:
        """Run `ids` `(B, T)` up to the output head, and return the hidden states `(B, T, C)`."""

        def stop(hidden: Tensor) -> Tensor:
            raise _ReachedHead(hidden)

        kwargs = {"position_ids": backend.positions, BACKEND_KWARG: backend} if backend else {}
        try:
            with (
                self._intercept_head_input(stop),
                use_attention_backends(self.hf_model, bool(backend)),
                sdpa_kernel(SDPA_KERNELS),
            ):
                self.hf_model(input_ids=ids, use_cache=False, **kwargs)
        except _ReachedHead as reached:
            return reached.args[0]
        raise AssertionError("the model never called its output head")

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the output head to hidden states `(N, C)`, and return the logits `(N, V)`."""
        if self.has_plain_head:
            return self._head_with_softcap(hidden)
        # The model scales its logits in its own way. Run it on a dummy token, and swap in `hidden`.
        with self._intercept_head_input(lambda _: hidden[None]):
            return self.hf_model(input_ids=self.int_tensor([[0]]), use_cache=False).logits[0]

    def is_close(self, actual: Tensor, expected: Tensor) -> bool:
        """Return whether two tensors differ by no more than the rounding error of the dtype."""
        return bool((actual - expected).float().norm() <= self._tolerance * expected.float().norm())

    def _head_with_softcap(self, hidden: Tensor) -> Tensor:
        logits = self._head(hidden)
        softcap = getattr(self.config, "final_logit_softcapping", None)
        return logits.div_(softcap).tanh_().mul_(softcap) if softcap else logits

    def _probe_kv_specs(self, expected: Tensor) -> dict[Any, LayerKVSpec]:
        """Run the constructor's two sequences as one prefix tree, and record each layer's KV shape.

        Return `{}` unless the second branch gives the `expected` hidden states `(T, C)`.
        """
        layer_types = set(getattr(self.config, "layer_types", None) or ())
        if not self.hf_model.is_backend_compatible() or not layer_types <= _SUPPORTED_LAYER_TYPES:
            return {}
        probe = _AttentionProbe(
            positions=self.int_tensor([[0, 1, 2, 3, 2, 3]]),
            subtree_ends=self.int_tensor([[6, 6, 4, 4, 6, 6]]),
        )
        try:
            hidden = self.hidden_states(self.int_tensor([[5, 9, 7, 3, 4, 8]]), probe)
        except UnsupportedAttentionError:
            return {}
        if len(probe.specs) != self.config.num_hidden_layers:
            return {}
        # Some models apply their sliding window only through the attention mask, which backends
        # ignore. The probe is too short for that to change its output, so check it directly.
        window = getattr(self.config, "sliding_window", None)
        if window and layer_types != {"full_attention"} and window not in probe.windows:
            return {}
        return probe.specs if self.is_close(hidden[0, [0, 1, 4, 5]], expected) else {}

    @contextmanager
    def _intercept_head_input(self, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self._head.register_forward_pre_hook(lambda _, inputs: replace(inputs[0])):
            yield


class _AttentionProbe(TreeAttention):
    """Tree attention that records each layer's KV shape and sliding window."""

    def __init__(self, positions: Tensor, subtree_ends: Tensor) -> None:
        super().__init__(positions, subtree_ends)
        self.specs: dict[Any, LayerKVSpec] = {}
        self.windows: set[int] = set()
        self._keys: dict[Any, Tensor] = {}

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        self._keys[layer] = key
        self.windows.add(window)
        # A layer that shares keys and values receives the very tensor that its owner computed.
        owner = next(earlier for earlier, earlier_key in self._keys.items() if earlier_key is key)
        self.specs[layer] = LayerKVSpec(owner, key.shape[1], key.shape[3], value.shape[3])
        return super().attend(layer, query, key, value, scale, window)
