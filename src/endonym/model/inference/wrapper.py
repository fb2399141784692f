"""A model as inference uses it: the body and the output head apart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from endonym.model.inference.attention import Branches, Layout, Unsupported, using_layouts

# cuDNN's kernel plans anew for every shape, and here nearly every batch has its own.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_PLAIN_LAYERS = {"full_attention", "sliding_attention"}


class Remembered(NamedTuple):
    """What a layer keeps of each token."""

    owner: Any
    """The layer itself, or the earlier one whose keys it uses."""
    heads: int
    key_size: int
    value_size: int


class _ReachedHead(Exception):
    """Carries the head's input out of the model's own forward pass."""


class Network:
    """Tries its short cuts on the model, and takes only those that give the model's own logits."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config.get_text_config()
        self._head = model.get_output_embeddings()
        self.device = self._head.weight.device
        ids = self.tensor([[5, 9, 7, 3], [5, 9, 4, 8]])
        with torch.no_grad():
            logits = model(input_ids=ids, use_cache=False).logits[1]
            hidden = self.hidden(ids)[1]
            self.dtype, self.width, self.vocab_size = hidden.dtype, hidden.shape[1], logits.shape[1]
            self._tolerance = 1e-4 if logits.dtype == torch.float32 else 5e-2
            self.plain_head = self.agree(self._capped(hidden), logits)
            self.layers = self._layers_that_share(hidden)
            """Empty if the model cannot take a layout, as when it has recurrent layers."""

    def tensor(self, values: Any) -> Tensor:
        """Whole numbers, on the model's device."""
        return torch.as_tensor(values, dtype=torch.int64, device=self.device)

    def hidden(self, ids: Tensor, layout: Layout | None = None) -> Tensor:
        """What the head would be given at each token."""

        def stop(hidden: Tensor) -> Tensor:
            raise _ReachedHead(hidden)

        more = {"position_ids": layout.positions, "layout": layout} if layout else {}
        try:
            with (
                self._before_head(stop),
                using_layouts(self.model, bool(layout)),
                sdpa_kernel(KERNELS),
            ):
                self.model(input_ids=ids, use_cache=False, **more)
        except _ReachedHead as reached:
            return reached.args[0]
        raise AssertionError("the model never called its output head")

    def logits(self, hidden: Tensor) -> Tensor:
        """The head, for (tokens, width)."""
        if self.plain_head:
            return self._capped(hidden)
        with self._before_head(lambda _: hidden[None]):  # so that the model scales them its way
            return self.model(input_ids=self.tensor([[0]]), use_cache=False).logits[0]

    def _capped(self, hidden: Tensor) -> Tensor:
        logits = self._head(hidden)
        cap = getattr(self.config, "final_logit_softcapping", None)
        return logits.div_(cap).tanh_().mul_(cap) if cap else logits

    def _layers_that_share(self, expected: Tensor) -> dict[Any, Remembered]:
        kinds = set(getattr(self.config, "layer_types", None) or ())
        if not self.model.is_backend_compatible() or not kinds <= _PLAIN_LAYERS:
            return {}
        trial = _Trial(self.tensor([[0, 1, 2, 3, 2, 3]]), self.tensor([[6, 6, 4, 4, 6, 6]]))
        try:
            hidden = self.hidden(self.tensor([[5, 9, 7, 3, 4, 8]]), trial)
        except Unsupported:
            return {}
        whole = len(trial.layers) == self.config.num_hidden_layers
        # Some apply their window only in the mask, and the trial is too short to show that.
        window = getattr(self.config, "sliding_window", None)
        if window and kinds != {"full_attention"} and window not in trial.windows:
            return {}
        return trial.layers if whole and self.agree(hidden[0, [0, 1, 4, 5]], expected) else {}

    def agree(self, found: Tensor, expected: Tensor) -> bool:
        return bool((found - expected).float().norm() <= self._tolerance * expected.float().norm())

    @contextmanager
    def _before_head(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        with self._head.register_forward_pre_hook(lambda _, inputs: change(inputs[0])):
            yield


class _Trial(Branches):
    """Notes what each layer asks for."""

    def __init__(self, positions: Tensor, ends: Tensor) -> None:
        super().__init__(positions, ends)
        self.layers: dict[Any, Remembered] = {}
        self.windows: set[int] = set()
        self._keys: dict[Any, Tensor] = {}

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        self._keys[layer] = key
        self.windows.add(window)
        owner = next(earlier for earlier, theirs in self._keys.items() if theirs is key)
        self.layers[layer] = Remembered(owner, key.shape[1], key.shape[3], value.shape[3])
        return super().attend(layer, query, key, value, scale, window)
