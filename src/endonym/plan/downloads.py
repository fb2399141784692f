"""What a recipe would fetch. At most, the Hub is asked for its listings."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from endonym.evaluate.steps import Eval
from endonym.evaluate.task.schema import read_definitions
from endonym.evaluate.task.spec import SHIPPED, parse
from endonym.evaluate.task.templates import Lang, fill
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import SCHEME, hub_files, is_hub_name, weights_to_fetch
from endonym.pipeline.manifest import Table
from endonym.pipeline.recipe import Recipe, table_of
from endonym.pipeline.step import Role, Step
from endonym.plan.units import size
from endonym.release.gguf import converter
from endonym.release.steps import Export


def fetches(recipe: Recipe, names: Iterable[str]) -> Table:
    found: dict[str, str] = {}
    for name in names:
        for address in _addresses(recipe.steps[name]):
            found.setdefault(address, table_of(name))
    rows: list[list[str | int | float | None]] = [
        [address, name, amount]
        for address, name in found.items()
        if (amount := "?" if address in recipe.absent else _amount(address))
    ]
    exports = [name for name in names if isinstance(recipe.steps[name], Export)]
    if exports and not converter.is_fetched():
        rows.append(
            [f"llama-cpp-python {converter.RELEASE}, for its converter", exports[0], "79 MB"]
        )
    return Table(title="To fetch", columns=["what", "for", "size"], rows=rows)


def _addresses(step: Step) -> Iterator[str]:
    for field, path in step.inputs():
        if path.startswith(SCHEME) or (step.role(field) is Role.MODEL and is_hub_name(path)):
            yield path
    for naming in (parse(given, Path()) for given in (step.task if isinstance(step, Eval) else ())):
        named = naming.language and not naming.path
        if hub := named and read_definitions(SHIPPED / f"{naming.task}.toml")[""].hub:
            repository = fill(hub.repository, {"lang": Lang.of(naming.language)})
            yield f"{repository}, as {naming.task}:{naming.language}"


def _amount(address: str) -> str:
    """Nothing, for a model that is in the cache."""
    with suppress(UserError):
        if address.startswith(SCHEME):
            return f"{size(sum(file.size for file in hub_files(address)[1]))}, streamed"
        if is_hub_name(address):
            return size(wanted) if (wanted := weights_to_fetch(address)) else ""
    return "?"
