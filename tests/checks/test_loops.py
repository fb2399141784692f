"""Detecting exact repetition loops."""

from hypothesis import given
from hypothesis import strategies as st
from kit import sentences

from endonym.checks.loops import find_loop


@given(st.lists(st.tuples(st.text("abա ", min_size=1, max_size=22), st.integers(1, 9)), max_size=4))
def test_find_loop_matches_a_brute_force_search(runs):
    text = "".join(unit * copies for unit, copies in runs)
    expected = next(
        (
            (start, unit)
            for start in range(len(text))
            for unit in range(1, (len(text) - start) // 4 + 1)
            if text.startswith(text[start : start + unit] * max(4, -(-60 // unit)), start)
        ),
        None,
    )
    assert find_loop(text) == expected


def test_three_copies_or_a_short_run_is_not_a_loop():
    assert not find_loop(sentences(1) * 3) and not find_loop("ha" * 29)
    assert find_loop(f"Dyma: {sentences(1) * 4}") == (6, len(sentences(1)))
