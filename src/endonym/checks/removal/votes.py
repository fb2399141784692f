"""Find removed text in a folder of votes: a rater may have pasted it, or a model recited it."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from endonym.checks.removal.record import Removal
from endonym.data.feedback_store import FeedbackStore, Review, Vote


class StoreMatches(NamedTuple):
    """The entries of a store that hold removed text."""

    comparisons: list[str]
    """Their ids, whether or not they have a vote."""
    reviews: list[Review]

    def describe(self) -> str:
        """Count the entries in a phrase, which is empty if there are none."""
        counts = {"comparisons": len(self.comparisons), "review comments": len(self.reviews)}
        return " and ".join(f"{count:,} of its {name}" for name, count in counts.items() if count)


def removed_votes(removal: Removal, votes: Sequence[Vote]) -> set[str]:
    """Return the comparison id of each vote that holds removed text."""
    is_copy = removal.copies_among(vote.comparison.texts(vote.correction) for vote in votes)
    return {vote.comparison.id for vote in compress(votes, is_copy)}


def search_store(removal: Removal, store: FeedbackStore) -> StoreMatches:
    """Search all that raters typed and models replied."""
    with store.transaction(write=False):
        comparisons, reviews = store.comparisons(), store.reviews()
        corrections = {vote.comparison.id: vote.correction for vote in store.votes()}
    is_copy = removal.copies_among(shown.texts(corrections.get(shown.id)) for shown in comparisons)
    return StoreMatches(
        [shown.id for shown in compress(comparisons, is_copy)],
        list(compress(reviews, removal.copies_among([review.comment] for review in reviews))),
    )
