"""Choose every dimension of a new Qwen3 model from its number of parameters."""

from dataclasses import dataclass

from endonym.pipeline.errors import UserError

_HIDDEN_SIZES = [*range(32, 256, 32), 320, *range(256, 1024, 128), *range(1024, 8193, 256)]
_HEAD_DIMS = {1024: 128, 256: 64, 128: 32, 0: 16}
"""The head dimension to use from each hidden size up."""
_SIZE_TOLERANCE = 0.25


@dataclass(frozen=True)
class ModelShape:
    """The dimensions of a new model.

    Two query heads share each key-value head, the MLP is three times the hidden size, and the
    embeddings are tied.
    """

    hidden_size: int
    num_layers: int
    vocab_size: int

    @property
    def head_dim(self) -> int:
        return next(
            head_dim
            for min_hidden_size, head_dim in _HEAD_DIMS.items()
            if self.hidden_size >= min_hidden_size and self.hidden_size % (2 * head_dim) == 0
        )

    @property
    def num_heads(self) -> int:
        return self.hidden_size // self.head_dim

    @property
    def parameters(self) -> int:
        per_layer = 12 * self.hidden_size**2 + 2 * self.hidden_size + 2 * self.head_dim
        return self.num_layers * per_layer + (self.vocab_size + 1) * self.hidden_size


def choose_shape(parameters: int, vocab_size: int) -> ModelShape:
    """Return the shape nearest to this many parameters, among those of a typical depth."""
    shapes = []
    for hidden_size in _HIDDEN_SIZES:
        depth = _typical_depth(hidden_size)
        layer_counts = range(max(2, round(depth * 0.7)), round(depth * 1.4) + 3)
        shapes += [ModelShape(hidden_size, count, vocab_size) for count in layer_counts]

    def distance(shape: ModelShape) -> float:
        size_error = shape.parameters / parameters - 1
        depth_error = shape.num_layers / _typical_depth(shape.hidden_size) - 1
        return abs(size_error) + 0.08 * abs(depth_error)

    best = min(shapes, key=distance)
    if abs(best.parameters / parameters - 1) > _SIZE_TOLERANCE:
        raise UserError(
            f"With a vocabulary of {vocab_size:,} tokens, the nearest model to {parameters:,} "
            f"parameters has {best.parameters:,}. Change --size, or use another vocabulary size."
        )
    return best


def _typical_depth(hidden_size: int) -> float:
    """Interpolate between 6 layers at a hidden size of 384 and, as in Arkios, 18 at 2,048."""
    return float(18 * (hidden_size / 2048) ** 0.656)
