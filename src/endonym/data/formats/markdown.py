"""Read Markdown files."""

from collections.abc import Iterator

from endonym.data.file_io import read_text
from endonym.data.formats.plain import records_by_unit
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, ReadError, Records
from endonym.text.markup import split_front_matter


def read_markdown(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield the text without its markup. The front matter gives the date, language and licence."""
    from endonym.text.cleaning import clean_text

    fields, text = split_front_matter(read_text(split, options.encoding))
    fields.pop("id", None)  # a slug, which is unique in one folder at best
    text = clean_text(text, markdown=True)
    if options.unit == "file":
        yield Records.from_file({**fields, "text": text})
        return
    for result in records_by_unit(enumerate(text.encode().splitlines(), 1), options.unit):
        if isinstance(result, Records):
            front_matter_columns = {
                name: [value] * len(result.lines or ()) for name, value in fields.items()
            }
            result = result._replace(columns={**front_matter_columns, **result.columns})
        yield result
