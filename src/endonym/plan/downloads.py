"""Lists what a recipe would download. Only file listings are requested from the Hub."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from endonym.forecast.units import format_bytes
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import HUB_SCHEME, hub_files, is_hub_name, weight_bytes_to_download
from endonym.pipeline.manifest import Table
from endonym.pipeline.recipe import Recipe, table_of
from endonym.pipeline.step import Role, Step

_UNKNOWN = "?"


def downloads_table(recipe: Recipe, step_names: Iterable[str]) -> Table:
    """List each download of these steps once, with its size and the first step that needs it."""
    downloads: dict[str, tuple[str, str]] = {}
    for name in step_names:
        step, table = recipe.steps[name], table_of(name)
        for address in _hub_inputs(step):
            if address not in downloads:
                size = _UNKNOWN if address in recipe.missing_inputs else _hub_size(address)
                downloads[address] = table, size
        for item, count in step.downloads().items():
            downloads.setdefault(item, (table, format_bytes(count) if count else _UNKNOWN))
    rows: list[list[str | int | float | None]] = [
        [item, table, size] for item, (table, size) in downloads.items() if size
    ]
    return Table(title="To download", columns=["what", "for", "size"], rows=rows)


def _hub_inputs(step: Step) -> Iterator[str]:
    for field, path in step.inputs():
        if path.startswith(HUB_SCHEME) or (step.role(field) is Role.MODEL and is_hub_name(path)):
            yield path


def _hub_size(address: str) -> str:
    """Describe the size of a data set or a model. It is empty for a model that is cached."""
    with suppress(UserError):
        if address.startswith(HUB_SCHEME):
            _, files = hub_files(address)
            return f"{format_bytes(sum(file.size for file in files))}, streamed"
        missing_bytes = weight_bytes_to_download(address)
        return format_bytes(missing_bytes) if missing_bytes else ""
    return _UNKNOWN
