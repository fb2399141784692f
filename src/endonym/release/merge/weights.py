"""What a merge is made of: a weighted sum of models, each a whole one with adapters on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isclose

from endonym.model.adapters import is_adapter, parent_of
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source


def blend(
    models: Sequence[Source], weights: Sequence[float], average: bool
) -> list[tuple[float, Source]]:
    """An adapter's own change is itself less its parent. An unnamed one has a weight of 1."""
    known = {one.digest: one for model in models for one in lineage_of(model)}
    shares: dict[str, float] = defaultdict(float)
    if average:
        for model in models:
            shares[model.digest] += 1 / len(models)
    else:
        named = dict(zip((model.digest for model in models), weights, strict=False))
        for name, one in known.items():
            shares[name] += named.get(name, 1)
            if is_adapter(one):
                shares[parent_of(one).digest] -= named.get(name, 1)
    if not isclose(total := sum(shares.values()), 1, abs_tol=1e-6):
        whole = ", ".join(one.name for one in known.values() if not is_adapter(one))
        raise UserError(
            f"The weights of the whole models ({whole}) add up to {total:g}, and must to 1. "
            "Name each with its weight, or pass --average."
        )
    return [(share, known[name]) for name, share in shares.items() if abs(share) > 1e-9]


def lineage_of(model: Source) -> Iterator[Source]:
    yield from lineage_of(parent_of(model)) if is_adapter(model) else ()
    yield model
