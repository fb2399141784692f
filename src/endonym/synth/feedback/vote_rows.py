"""Turn votes into preference pairs and conversations, and hold some back by their prompt."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from endonym.data.conversations import single_turn_chat
from endonym.data.feedback_store import Choice, Vote
from endonym.data.preferences import COMPARISON_FIELD, CUT_OFF_FIELDS, prompt_draw, prompt_key
from endonym.pipeline.manifest import KEPT
from endonym.pipeline.privacy import mask_for_sharing
from endonym.synth.feedback.anonymize import NAME_MASK, Anonymizer
from endonym.synth.feedback.steps import Feedback

SOURCE = "feedback"
_MASKS = NAME_MASK, "[email]", "[phone]"
_ENDING_CHARS = 10

Row = dict[str, Any]


class Reply(NamedTuple):
    """A model's reply, or a rater's correction, whose `model` is None."""

    text: str
    model: str | None = None
    cut_off: bool = False


class MaskedVote(NamedTuple):
    """A vote without raters' names and contact details in its texts."""

    id: str
    prompt: str
    first: Reply
    second: Reply
    choice: Choice
    correction: Reply | None

    def has_mask(self) -> bool:
        replies = self.first, self.second, self.correction
        texts = [self.prompt, *(reply.text for reply in replies if reply)]
        return any(mask in text for text in texts for mask in _MASKS)


@dataclass
class Rows:
    """The preference pairs and the conversations on one side of the split."""

    pairs: list[Row] = field(default_factory=list)
    conversations: list[Row] = field(default_factory=list)


class VoteRows(NamedTuple):
    """The rows that some votes give, and what became of each vote."""

    training: Rows
    test: Rows
    outcomes: dict[str, str]
    """For each comparison's id, `KEPT` or the reason why it gave no row."""
    masked: int
    """The number of votes in whose text something was masked."""


def mask_vote(vote: Vote, anonymizer: Anonymizer) -> MaskedVote:
    """Mask a vote's texts. A reply that the rater left unchanged is no correction."""

    def clean(text: str) -> str:
        return anonymizer.mask(text.replace("\r\n", "\n")).strip()

    shown = vote.comparison
    models = map(mask_for_sharing, shown.models)
    first, second = map(Reply, map(clean, shown.replies), models, shown.cut_off)
    corrected = clean(vote.correction or "")
    correction = None
    if corrected not in ("", first.text, second.text):
        # A rater may mend a word in a reply that was cut off, and leave it without an ending.
        endings = tuple(r.text[-_ENDING_CHARS:] for r in (first, second) if r.cut_off and r.text)
        correction = Reply(corrected, cut_off=corrected.endswith(endings))
    return MaskedVote(shown.id, clean(shown.prompt), first, second, vote.choice, correction)


def build_rows(
    step: Feedback, votes: list[Vote], anonymizer: Anonymizer, left_out: Mapping[str, str]
) -> VoteRows:
    """Send the rows of each vote to training or to the test set.

    The side depends on the prompt as it was typed, so that it never changes. A prompt that equals
    a test prompt only once it is masked is dropped. `left_out` holds the votes that are to give no
    rows, each with the reason.
    """
    masked = [mask_vote(vote, anonymizer) for vote in votes]
    test_ids = {
        vote.comparison.id
        for vote in votes
        if prompt_draw(prompt_key(vote.comparison.prompt), SOURCE) < step.test_fraction
    }
    test_prompts = {prompt_key(vote.prompt) for vote in masked if vote.id in test_ids}
    training, test, outcomes = Rows(), Rows(), {}
    for vote in masked:
        if vote.id in left_out:
            outcomes[vote.id] = left_out[vote.id]
        elif vote.id in test_ids:
            outcomes[vote.id] = _add_rows(test, vote, step.license)
        elif prompt_key(vote.prompt) in test_prompts:
            outcomes[vote.id] = "in_test"
        else:
            outcomes[vote.id] = _add_rows(training, vote, step.license)
    return VoteRows(training, test, outcomes, sum(vote.has_mask() for vote in masked))


def _add_rows(rows: Rows, vote: MaskedVote, license: str | None) -> str:
    """Add the rows of a vote, and return `KEPT` or the reason why it has none."""
    pairs = list(_pairs(vote))
    if not vote.prompt or not (pairs or vote.correction):
        return _why_no_row(vote)
    # The mask may stand for a namesake, such as a poet, and a model must not learn to write it.
    pairs = [(chosen, rejected) for chosen, rejected in pairs if NAME_MASK not in chosen.text]
    labels = {"source": SOURCE, "license": license or "unknown", COMPARISON_FIELD: vote.id}
    for number, pair in enumerate(pairs, 1):
        rows.pairs.append({"id": f"{vote.id}-{number}", **_pair_row(vote.prompt, *pair), **labels})
    correction = vote.correction
    if correction and not correction.cut_off and NAME_MASK not in correction.text:
        chat = single_turn_chat(vote.prompt, correction.text)
        rows.conversations.append({"id": vote.id, **chat, "kind": "correction", **labels})
        return KEPT
    return KEPT if pairs else "names_a_rater"


def _pairs(vote: MaskedVote) -> Iterator[tuple[Reply, Reply]]:
    """Yield each chosen and rejected reply. A correction is preferred to both models' replies."""
    first, second = vote.first, vote.second
    by_choice = {Choice.FIRST: [(first, second)], Choice.SECOND: [(second, first)]}
    candidates = by_choice.get(vote.choice, [])
    if vote.correction:
        distinct = [first] if first.text == second.text else [first, second]
        candidates += [(vote.correction, reply) for reply in distinct]
    for chosen, rejected in candidates:
        if chosen.text and rejected.text and chosen.text != rejected.text:
            yield chosen, rejected


def _why_no_row(vote: MaskedVote) -> str:
    if vote.choice in (Choice.TIE, Choice.BOTH_BAD):
        return vote.choice.value
    return "same_replies" if vote.first.text == vote.second.text else "empty"


def _pair_row(prompt: str, chosen: Reply, rejected: Reply) -> Row:
    """Return a row in TRL's conversational format. Its `teacher` wrote the chosen reply."""
    return {
        "prompt": [{"role": "user", "content": prompt}],
        "chosen": [{"role": "assistant", "content": chosen.text}],
        "rejected": [{"role": "assistant", "content": rejected.text}],
        **dict(zip(CUT_OFF_FIELDS, (chosen.cut_off, rejected.cut_off), strict=True)),
        "kind": "vote" if chosen.model else "correction",
        "teacher": chosen.model or "",
        "rejected_model": rejected.model,
    }
