import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym.text.characters import iter_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.languages import language_code
from endonym.text.passages import split_passages


def word_hashes(text, **options):
    (part,) = iter_code_points(pa.array([text]))
    return hash_words(part, **options).row(0).tolist()


@pytest.mark.parametrize("group", [["कुल", "केल", "कल"], ["tân", "tan"], ["ab", "ba", "a b"]])
def test_combining_marks_and_letter_order_distinguish_words(group):
    assert len({tuple(word_hashes(word)) for word in group}) == len(group)
    assert len(word_hashes(group[0])) == 1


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
def test_equivalent_spellings_have_the_same_normalised_text(spellings):
    assert len({tuple(word_hashes(text)) for text in spellings}) == 1
    assert word_hashes(spellings[0])


def test_digits_distinguish_texts_unless_zeroed():
    assert word_hashes("12 + 30") != word_hashes("14 + 31")
    assert word_hashes("12 + 30", zero_digits=True) == word_hashes("१४ + 31", zero_digits=True)


def test_scripts_without_spaces_are_hashed_by_character():
    assert word_hashes("中文 abc") == word_hashes("中 文abc")
    assert len(word_hashes("中文abc")) == 3
    assert len(word_hashes("กินข้าว")) == 4


# One Greek mark, the iota subscript, becomes a letter when case is folded.
@given(st.text(st.characters(codec="utf-8", categories=["L", "Mn", "Mc", "Nd", "Zs", "P"])))
def test_nfc_and_nfd_give_the_same_hashes(text):
    if "\u0345" not in (decomposed := unicodedata.normalize("NFD", text)):
        assert word_hashes(unicodedata.normalize("NFC", text)) == word_hashes(decomposed)


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=2))
def test_decoding_matches_python(texts):
    parts = iter_code_points(pa.array(texts)[1:])
    rows = [part.row(n).tolist() for part in parts for n in range(len(part.sizes()))]
    assert rows == [list(map(ord, text)) for text in texts[1:]]


@given(st.text("ab \n"), st.integers(1, 12))
def test_passages_fit_the_limit_and_concatenate_to_the_text(text, limit):
    parts = list(split_passages(text, limit))
    assert "".join(parts) == text
    assert max(map(len, parts)) <= limit


def test_language_tags_become_three_letter_codes():
    tags = ["cy", "cy_GB", "wel", "npi", "hyw", "prs", "no"]
    assert list(map(language_code, tags)) == ["cym", "cym", "cym", "npi", "hyw", "prs", "nor"]
    with pytest.raises(ValueError, match="ISO 639"):
        language_code("Welsh")
