import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym.text.characters import characters
from endonym.text.dedup_normalize import words
from endonym.text.languages import language_code
from endonym.text.passages import passages


def view(text, **options):
    (part,) = characters(pa.array([text]))
    return words(part, **options).row(0).tolist()


@pytest.mark.parametrize("group", [["कुल", "केल", "कल"], ["tân", "tan"], ["ab", "ba", "a b"]])
def test_t1_marks_keep_words_apart(group):
    assert len({tuple(view(word)) for word in group}) == len(group)
    assert len(view(group[0])) == 1


@pytest.mark.parametrize(
    "spellings",
    [
        ["և", "եւ"],
        ["ինչո՞ւ", "ինչու", "ԻՆՉՈՒ"],
        ["tân", "ta\u0302n"],
        ["vi\u1ec7t", "vi\u00ea\u0323t", "vie\u0323\u0302t"],
        ["mae'r", "mae’r", "maeʼr"],
        ["गर्\u200dयो", "गर्यो"],
        ["cyf\u00adarfod", "cyfarfod"],
        ["ﬁn", "fin", "FIN!", " «fin» "],
        ["น้ำ", "น้\u0e4d\u0e32"],
    ],
)
def test_t2_spellings_share_a_signature(spellings):
    assert len({tuple(view(text)) for text in spellings}) == 1
    assert view(spellings[0])


def test_t3_digits_count_unless_zeroed():
    assert view("12 + 30") != view("14 + 31")
    assert view("12 + 30", zero_digits=True) == view("१४ + 31", zero_digits=True)


def test_unspaced_scripts_go_by_character():
    assert view("中文 abc") == view("中 文abc")
    assert len(view("中文abc")) == 3
    assert len(view("กินข้าว")) == 4


# One Greek mark, the iota subscript, becomes a letter when case is folded.
@given(st.text(st.characters(codec="utf-8", categories=["L", "Mn", "Mc", "Nd", "Zs", "P"])))
def test_composed_and_decomposed_agree(text):
    if "\u0345" not in (decomposed := unicodedata.normalize("NFD", text)):
        assert view(unicodedata.normalize("NFC", text)) == view(decomposed)


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=2))
def test_decoding_matches_python(texts):
    parts = characters(pa.array(texts)[1:])
    rows = [part.row(n).tolist() for part in parts for n in range(len(part.sizes()))]
    assert rows == [list(map(ord, text)) for text in texts[1:]]


@given(st.text("ab \n"), st.integers(1, 12))
def test_passages_lose_nothing(text, limit):
    parts = list(passages(text, limit))
    assert "".join(parts) == text
    assert max(map(len, parts)) <= limit


def test_language_codes():
    given = ["cy", "cy_GB", "wel", "npi", "hyw", "prs", "no"]
    assert list(map(language_code, given)) == ["cym", "cym", "cym", "npi", "hyw", "prs", "nor"]
    with pytest.raises(ValueError, match="ISO 639"):
        language_code("Welsh")
