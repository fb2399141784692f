"""Masking text with placeholders for translation, and restoring it."""

import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, needs_shared

from endonym.synth.rows import RowRejected
from endonym.synth.translate.placeholders import MaskedText


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("It costs $5 and tax is $1.50, so", ["5", "1.50"]),
        ("Pay $5 each. Then $x+1$ is odd", ["5", "$x+1$"]),
        (r"Let $ 2x $ be \$3 and \[a=b\].", ["$ 2x $", "3", r"\[a=b\]"]),
        (r"So $3\text{ big red feet}$ it is", [r"$3\text{ big red feet}$"]),
        ("She has 16 - 3 - 4 = 9 eggs, 1,000 by 3:30", ["16 - 3 - 4 = 9", "1,000", "3:30"]),
        ("Take $729=3^6$ or $2*3=$6", ["$729=3^6$", "2*3=$6"]),
        ("CO2 and H2O on the 3rd", ["CO2", "H2O", "3"]),
        (
            "Run `ls -l` at https://a.org/x_1. Or a@b.org.",
            ["`ls -l`", "https://a.org/x_1", "a@b.org"],
        ),
        ('Send {"a": [1, {"b": "c d"}]} or {"broken', ['{"a": [1, {"b": "c d"}]}']),
        ("See\n```py\nx = 'a b'\n```\nand <b>this</b>", ["```py\nx = 'a b'\n```", "<b>", "</b>"]),
        (
            "Fix this:\ndef add(a, b):\n    total = a + b\n\n    return total\nIt fails. Why?",
            ["def add(a, b):\n    total = a + b\n\n    return total"],
        ),
        (
            "Try\nimport os\nfor name in names:\n  print(name)\nand see",
            ["import os\nfor name in names:\n  print(name)"],
        ),
        ("In C:\nint main() {\n  return 0;\n}\nIt ends.", ["int main() {\n  return 0;\n}"]),
        ("Run\nSELECT name\nFROM users;\nnow", ["SELECT name\nFROM users;"]),
        (
            "Set total_price with math.sqrt(x) in main().",
            ["total_price", "math.sqrt(x)", "main()"],
        ),
        ("import duties are high\nif it rains:\n  take the apple(s)\nclass is over", []),
    ],
)
def test_numbers_maths_code_and_urls_are_masked(text, hidden):
    assert list(MaskedText.mask([text]).originals.values()) == hidden


PIECES = [
    "$",
    "⟦",
    "⟧",
    "⟦N1⟧",
    "⟦SEP⟧",
    "1",
    "४",
    " ",
    "\n",
    "ab",
    "\\[",
    "\\]",
    '{"',
    "}",
    "`",
    ".",
]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=1, max_size=3))
def test_masking_and_restoring_is_the_identity(parts):
    masked = MaskedText.mask(parts, ["ab"])
    assert masked.parse_translation(masked.text()).unmask() == parts


@needs_shared
@pytest.mark.parametrize("name", ["gsm8k/train", "gsm8k/test", "math500/test"])
def test_masking_round_trips_on_all_of_gsm8k_and_math500(name):
    with gzip.open(SHARED / f"benchmarks/{name}.jsonl.gz") as lines:
        for row in map(json.loads, lines):
            parts = [value for value in row.values() if isinstance(value, str)]
            masked = MaskedText.mask(parts)
            assert masked.parse_translation(masked.text()).unmask() == parts
            assert not re.search(r"\d|\\frac", "".join(masked.prose()))
            hidden = (
                re.sub(r"\\text\w*\{.*?\}", "", original) for original in masked.originals.values()
            )
            assert "math" in name or not any(
                re.search("[a-z]{3} [a-z]{3}", original) for original in hidden
            )


def test_a_placeholder_may_move_within_its_part_only():
    masked = MaskedText.mask(["1 and 2", "so 3"])
    assert masked.parse_translation("⟦N2⟧ a ⟦N1⟧ ⟦SEP⟧ ⟦N3⟧ felly").unmask() == ["2 a 1", "3 felly"]
    with pytest.raises(RowRejected, match="⟦N2⟧"):
        masked.parse_translation("⟦N1⟧ a ⟦SEP⟧ ⟦N2⟧ ⟦N3⟧")
