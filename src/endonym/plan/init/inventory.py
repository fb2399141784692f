"""What a user has for each language: which of the inputs, how much text, and which benchmarks."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from endonym.checks.langid import load_identifier
from endonym.data.read_options import Reading
from endonym.evaluate.task.registry import NotInBenchmark, items_of
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import find_source
from endonym.plan.licenses import after_gate
from endonym.plan.text_stats import Text, survey
from endonym.text.languages import is_same_language, language_code, language_name
from endonym.text.sentences import is_running, sentences

LEAST_BYTES = 50_000
_BENCHMARKS = ("belebele", "sib200", "multiblimp")
_PRESENT = 0.1  # of an input
_HELD_BYTES, _MOST_HELD = 150_000, 0.1
_FEWEST_SENTENCES = 60


@dataclass
class Holding:
    code: str
    inputs: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    text: Text = field(default_factory=Text)
    test_text: Text = field(default_factory=Text)
    benchmarks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Those that the Hub has in this language, with the addresses of their items."""
    earlier_held_share: float | None = None
    """The test fraction of a recipe that is being replaced. A larger one would hold out text
    that its model was trained on."""

    @property
    def name(self) -> str:
        return language_name(self.code)

    @property
    def held_share(self) -> float:
        usual = float(f"{min(_HELD_BYTES / self.text.bytes, _MOST_HELD):.1g}")
        return 0 if self.tests else self.earlier_held_share or usual

    @property
    def has_prose(self) -> bool:
        """Whether conversations can be made of it. Lists of words and menus will not do."""
        return _sentences_in(self.text) >= 5 * _FEWEST_SENTENCES

    @property
    def has_suite(self) -> bool:
        held = self.test_text if self.tests else self.text.part(self.held_share)
        return _sentences_in(held) >= _FEWEST_SENTENCES

    def find_benchmarks(self) -> list[str]:
        """Look for this language's benchmarks on the Hub. Return a warning if the Hub fails."""
        errors = {}
        for name in (f"{task}:{self.code}" for task in _BENCHMARKS):
            try:
                self.benchmarks[name] = items_of(name)
            except NotInBenchmark:
                continue
            except UserError as error:
                errors[name] = error
        if not errors:
            return []
        return [
            f"The recipe does not score {', '.join(errors)}, and does not remove their text from "
            f"the training data. {next(iter(errors.values()))} When the Hub answers, run init "
            "again with --overwrite."
        ]


def holdings(codes: list[str], inputs: list[str], tests: list[str]) -> list[Holding]:
    try:
        found = {code: Holding(code) for code in map(language_code, codes)}
    except ValueError as error:
        raise UserError(str(error)) from None
    for given in inputs:
        for holding, path, text in _sorted_out(given, found):
            holding.inputs.append(path)
            holding.text += text
    for given in tests:
        for holding, path, text in _sorted_out(given, found):
            holding.tests.append(path)
            holding.test_text += text
    for holding in found.values():
        if (usable := after_gate(holding.text)).bytes >= LEAST_BYTES:
            holding.text = usable  # with less, the user will have to allow the closed licences
        if holding.text.bytes < LEAST_BYTES:
            raise UserError(
                f"The text has about {holding.text.bytes:,.0f} bytes of {holding.name}, and "
                f"{LEAST_BYTES:,} are the least that a model could learn from and be scored on."
            )
    return list(found.values())


def _sorted_out(given: str, found: dict[str, Holding]) -> list[tuple[Holding, str, Text]]:
    """An input serves each language that it holds, unless it is named as CODE=PATH."""
    wanted = list(found.values())
    if named := not Path(given).exists() and re.fullmatch(r"([a-z]{2,3})=(.+)", given):
        wanted, given = [h for h in wanted if _is_named(h, named[1])], named[2]
        if not wanted:
            raise UserError(f"{named[1]} is not one of the languages {', '.join(found)}.")
    text = survey(find_source(given, hashed=False), Reading(language=wanted[0].code))
    if named or (not text.sample and len(wanted) == 1):  # one on the Hub is not read yet
        return [(wanted[0], given, text)]
    own = ((holding, given, text.in_language(holding.code)) for holding in wanted)
    served = [one for one in own if one[2].sample and one[2].bytes >= _PRESENT * text.bytes]
    if not served:
        seen = Counter(load_identifier(None).identify(passage, "en") for passage in text.sample)
        other = next((language_name(tag) for tag, _ in seen.most_common() if tag), None)
        raise UserError(
            f"{given} does not seem to be in {' or '.join(one.name for one in wanted)}"
            + (f", but in {other}" if other else "")
            + ". If it is, name it as CODE=PATH."
        )
    return served


def _is_named(holding: Holding, code: str) -> bool:
    try:
        return is_same_language(holding.code, language_code(code))
    except ValueError:
        return False


def _sentences_in(text: Text) -> float:
    size = sum(len(passage.encode()) for passage in text.sample)
    whole = {s for passage in text.sample for s in sentences(passage) if is_running(s)}
    return len(whole) * text.bytes / size if size else text.bytes / 500
