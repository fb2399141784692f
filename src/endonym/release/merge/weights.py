"""Express a merge as a weighted sum of models, each a full model with any adapters on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isclose

from endonym.model.adapters import find_adapter_base, is_adapter
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source


def merge_coefficients(
    models: Sequence[Source], weights: Sequence[float], average: bool
) -> list[tuple[float, Source]]:
    """Return each model in the sum with its coefficient. The coefficients add up to 1.

    An adapter's weight scales its own delta, which is the adapted model minus its parent. So the
    weight is added to the adapter's coefficient and subtracted from the parent's. A model or an
    ancestor that was given no weight has a weight of 1.
    """
    by_digest = {source.digest: source for model in models for source in adapter_chain(model)}
    coefficients: dict[str, float] = defaultdict(float)
    if average:
        for model in models:
            coefficients[model.digest] += 1 / len(models)
    else:
        weight_by_digest = dict(zip((model.digest for model in models), weights, strict=False))
        for digest, source in by_digest.items():
            weight = weight_by_digest.get(digest, 1)
            coefficients[digest] += weight
            if is_adapter(source):
                coefficients[find_adapter_base(source).digest] -= weight
    total = sum(coefficients.values())
    if not isclose(total, 1, abs_tol=1e-6):
        names = ", ".join(source.name for source in by_digest.values() if not is_adapter(source))
        raise UserError(
            f"The weights of the full models ({names}) add up to {total:g}, but must add up to 1. "
            "List each of them and give its weight in --weights, or pass --average."
        )
    return [
        (coefficient, by_digest[digest])
        for digest, coefficient in coefficients.items()
        if abs(coefficient) > 1e-9
    ]


def adapter_chain(model: Source) -> Iterator[Source]:
    """Yield a model's base, then each adapter on it in order. The last is the model itself."""
    if is_adapter(model):
        yield from adapter_chain(find_adapter_base(model))
    yield model
