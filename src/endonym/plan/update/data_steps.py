"""The steps that prepare an update's data: the test sets, the feedback, the old and the new."""

from collections import defaultdict
from pathlib import Path

from endonym.checks.removal.record import word_ngrams
from endonym.data.feedback_store import FeedbackStore
from endonym.data.row_sets import all_texts, row_tables
from endonym.pipeline.sources import find_source
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.update.tables import RecipeTables, Table, as_list, needed_tables, references
from endonym.plan.update.version import (
    CONVERSATIONS,
    CORRECTIONS,
    FEEDBACK_GROUPS,
    PAIRS,
    PREFERENCES,
    TEXT,
    Version,
)

FEEDBACK = "feedback"


class DataSteps:
    """Adds the data steps to a recipe, and keeps the references to their results.

    `removals` is the path of the record of all removals so far, if there are any.
    """

    def __init__(self, recipe: RecipeTables, previous: Version, removals: str | None) -> None:
        self._recipe, self._previous, self._removals = recipe, previous, removals
        self.old: dict[str, list[str]] = defaultdict(list)
        self.new: dict[str, list[str]] = defaultdict(list)
        self.feedback_test: list[str] = []
        recipe.section("The test sets, without what was removed")
        self.kept = {path: self._keep(path) for path in previous.held_out + previous.held_back}
        """Where each held-out set of the last version now is."""
        self.held_out = [self.kept[path] for path in previous.held_out]
        self.held_back = [self.kept[path] for path in previous.held_back]

    def _keep(self, path: str) -> str:
        if not Path(path).is_absolute() or not find_source(path, hashed=False).manifest:
            return path
        name = find_source(path).name.replace("/", "_").removeprefix("kept_")
        while f"kept_{name}" in self._recipe.tables:
            name += "_2"
        return self._without_removed(f"kept_{name}", [path])[0]

    def _without_removed(self, name: str, inputs: list[str]) -> list[str]:
        if not self._removals:
            return inputs
        table = {"use": "remove", "corpus": inputs, "removals": self._removals, "optional": True}
        return [self._recipe.add(name, table)]

    def _carry(self, name: str, group: str, inputs: list[str]) -> str:
        """Join data into this version's own copy, without removed and held-out text."""
        # `feedback` holds back whole prompts. Models' replies to other prompts may be alike.
        against = self.held_out + ([] if group in FEEDBACK_GROUPS else self.held_back)
        allowed = self._without_removed(f"allowed_{name}", inputs)
        table = {"use": "decontaminate", "corpus": allowed, "against": against}
        cuts = {"cut_sentences": True} if group.endswith(TEXT) else {}
        return self._recipe.add(name, table | cuts | {"optional": True})

    def add_feedback(self, votes: Path) -> None:
        """Add the step that reads the new votes. Once it has run, call `hold_back_feedback`.

        It is limited to the votes so far, so that the update can resume while raters go on voting.
        """
        with FeedbackStore(votes, create=False) as store:
            table: Table = {"use": "feedback", "votes": str(votes), "limit": len(store.votes())}
        self._recipe.section("Feedback from speakers")
        table |= {"earlier": self._previous.feedback_rows(), "removals": self._removals}
        self._recipe.add(FEEDBACK, table | {"optional": True})

    def hold_back_feedback(self) -> None:
        """Keep the feedback's test part out of the data, if it has enough words to search for."""
        self.feedback_test = [f"@{FEEDBACK}/test"]
        source = find_source(self._recipe.location(self.feedback_test[0]))
        tables = () if source.is_empty else row_tables(source)
        if any(len(word_ngrams(all_texts(table)[0]).keys) for table in tables):
            self.held_back += self.feedback_test

    def add_new_feedback(self) -> None:
        """Add the corrections and the preference pairs that no earlier version has."""
        for group, part in ((CORRECTIONS, CONVERSATIONS), (PREFERENCES, PREFERENCES)):
            self.new[group] = [self._carry(group, group, [f"@{FEEDBACK}/{part}"])]

    def add_old_data(self) -> None:
        """Add the data of the earlier versions."""
        self._recipe.section("The data of the earlier versions")
        for group, paths in self._previous.data.items():
            self.old[group] = [self._carry(f"old_{group}", group, paths)]

    def add_new_documents(self, language: LanguageInventory, tables: dict[str, Table]) -> None:
        """Add the steps of `init`'s recipe, `tables`, that prepare a language's new documents.

        Nothing of them is held out, since the test sets are the old ones.
        """
        prefix, old_text = language.step_prefix, self.old[language.step_prefix + TEXT]
        self._recipe.section(f"New documents in {language.name}")
        for name, table in tables.items():
            table["optional"] = True
            if "against" in table:
                table["against"] = self.held_out + self.held_back
            if table.get("corpus") == f"@{prefix}split_pairs/train":
                table["corpus"] = tables[f"{prefix}split_pairs"]["corpus"]
            if table["use"] == "dedup":  # A folder that is given again adds only what is new in it.
                table["against"] = old_text if name == f"{prefix}unique" else self.old[PAIRS]
            elif table["use"] == "mix":
                table["reference"] = as_list(table["reference"]) + old_text
            elif table["use"] == "sort":
                table |= {"removals": self._removals, "optional": None}

        results = {
            prefix + TEXT: [f"@{prefix}clean"],
            PAIRS: language.pair_steps + language.word_steps,
            CONVERSATIONS: language.conversation_steps,
        }
        for name, table in needed_tables(tables, references(results)).items():
            self._recipe.add(name, table)
        for group, steps in results.items():
            self.new[group] += steps

    def drop_empty(self) -> None:
        """Forget the results that have nothing in them. The steps must have run."""
        for groups in (self.old, self.new):
            for group, steps in list(groups.items()):
                groups[group] = list(filter(self.has_records, steps))
                if not groups[group]:
                    del groups[group]
        self.held_out = list(filter(self.has_records, self.held_out))
        self.held_back = list(filter(self.has_records, self.held_back))

    def has_records(self, reference: str) -> bool:
        """Return whether an input, which may be a step that has run, has anything in it."""
        return (
            not reference.startswith("@")
            or not find_source(self._recipe.location(reference)).is_empty
        )

    def all_data(self) -> dict[str, list[str]]:
        """Return each group's new and old data."""
        return {g: self.new.get(g, []) + self.old.get(g, []) for g in {**self.new, **self.old}}
