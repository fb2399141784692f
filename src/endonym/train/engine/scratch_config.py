"""One dial, the number of parameters, sets every dimension of a Qwen3 model."""

from dataclasses import dataclass

from endonym.pipeline.errors import UserError

_WIDTHS = [32, 64, 96, 128, 160, 192, 224, 320, *range(256, 1024, 128), *range(1024, 8193, 256)]
_HEAD_WIDTHS = {1024: 128, 256: 64, 128: 32, 0: 16}
_TOLERANCE = 0.25


@dataclass(frozen=True)
class Shape:
    """Two query heads share a key head, the MLP is three times as wide, and embeddings are tied."""

    width: int
    layers: int
    vocab_size: int

    @property
    def head_width(self) -> int:
        return next(
            head
            for width, head in _HEAD_WIDTHS.items()
            if self.width >= width and self.width % (2 * head) == 0
        )

    @property
    def heads(self) -> int:
        return self.width // self.head_width

    @property
    def parameters(self) -> int:
        layer = 12 * self.width**2 + 2 * self.width + 2 * self.head_width
        return self.layers * layer + (self.vocab_size + 1) * self.width


def shape_for(size: int, vocab_size: int) -> Shape:
    """The shape nearest to `size` among those whose depth suits their width."""
    shapes = [
        Shape(width, layers, vocab_size)
        for width in _WIDTHS
        for layers in range(max(2, round(_depth(width) * 0.7)), round(_depth(width) * 1.4) + 3)
    ]

    def distance(shape: Shape) -> float:
        off_size, off_depth = shape.parameters / size - 1, shape.layers / _depth(shape.width) - 1
        return abs(off_size) + 0.08 * abs(off_depth)

    best = min(shapes, key=distance)
    if abs(best.parameters / size - 1) > _TOLERANCE:
        raise UserError(
            f"With {vocab_size:,} tokens, the nearest model to {size:,} parameters has "
            f"{best.parameters:,}. Change --size, or use a tokenizer of another size."
        )
    return best


def _depth(width: int) -> float:
    """6 layers at a width of 384 and, as in Arkios, 18 at 2,048."""
    return float(18 * (width / 2048) ** 0.656)
