"""What a model is like, found by trying it on a few tokens before it is changed."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel

from endonym.model.inference.wrapper import KERNELS, Network
from endonym.train.engine.init_model import layers_of, matrices_of


class Traits(NamedTuple):
    our_attention: bool
    our_head: bool
    """Whether these give what the model's own do."""
    matrices: list[str]
    """Those that are called as plain layers, and so can take an adapter."""
    leaks: bool
    """Whether a packed document sees the one before it."""
    has_experts: bool
    is_random: bool
    cap: float

    def caveats(self, lora: bool) -> list[str]:
        said = {
            "In this model, a packed document also sees those before it.": self.leaks,
            "LoRA leaves this model's experts as they are.": self.has_experts and lora,
        }
        return [caveat for caveat, holds in said.items() if holds]


@torch.no_grad()
def traits_of(model: Any) -> Traits:
    network = Network(model.eval())
    ids, matrices, called = network.tensor([[5, 9, 7, 3]]), matrices_of(model), set()
    with ExitStack() as hooks:
        for module in matrices.values():
            note = lambda layer, _, out: called.add(layer if type(out) is Tensor else None)  # noqa: E731
            hooks.enter_context(module.register_forward_hook(note))
        hidden = network.hidden(ids)
    with sdpa_kernel(KERNELS):
        found = model.get_decoder()(input_ids=ids, use_cache=False)
    decoded = getattr(found, "last_hidden_state", None)
    plain = network.plain_head and model.get_output_embeddings().bias is None

    def second_document(first: list[int]) -> Tensor:
        packed = {"input_ids": [[*first, 7, 3]], "position_ids": [[0, 1, 0, 1]]}
        inputs = {name: network.tensor(values) for name, values in packed.items()}
        return model(**inputs, use_cache=False).logits[0, 2:]

    return Traits(
        our_attention=bool(network.layers),
        our_head=plain and decoded is not None and torch.equal(decoded, hidden),
        matrices=[name for name, module in matrices.items() if module in called],
        leaks=not network.layers and not network.agree(*map(second_document, ([5, 9], [4, 8]))),
        has_experts=any(
            "experts" in n and w.dim() > 2 for n, w in layers_of(model).named_parameters()
        ),
        is_random=not network.layers
        or any(isinstance(m, nn.Dropout) and m.p for m in model.modules()),
        cap=float(getattr(network.config, "final_logit_softcapping", None) or 0),
    )
