"""The `serve`, `link` and `erase` commands. This module imports little, to keep `--help` fast."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from endonym.pipeline.environment import how_to_install, is_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.paths import user_path
from endonym.pipeline.progress import print_status

Several = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]
VotesFolder = Annotated[Path, Parameter(help="The folder that `serve` has as its --out.")]


def serve(
    models: Annotated[
        list[str],
        Parameter(
            help="Each model: a folder, a GGUF file, a name on the Hugging Face Hub, or a server "
            "as http://HOST:PORT/v1#MODEL. With only one, raters compare two of its replies."
        ),
    ],
    /,
    *,
    out: Annotated[
        Path,
        Parameter(
            help="The folder that keeps the votes, reviews and links, for `feedback` and `review "
            "score`. Give the same one again to go on."
        ),
    ],
    port: Annotated[
        int, Parameter(help="The port. 0 takes a free one.", validator=Number(gte=0, lte=65535))
    ] = 8765,
    host: Annotated[
        str | None,
        Parameter(
            help="The address to listen on for colleagues, such as 0.0.0.0. Only holders of a "
            "personal link from `endonym link add` are then admitted. Default: this computer only."
        ),
    ] = None,
    url: Annotated[
        str | None,
        Parameter(
            help="The address that colleagues type, such as that of an HTTPS proxy. Default: this "
            "computer's."
        ),
    ] = None,
    review: Annotated[
        Several,
        Parameter(
            help="Rows for raters to review: the output of `translate`, `write`, `mix`, `align` or "
            "`review sheet`."
        ),
    ] = (),
    review_size: Annotated[
        int, Parameter(help="Number of rows to sample from each.", validator=Number(gt=0))
    ] = 300,
    labels: Annotated[
        Path | None,
        Parameter(
            help="The words of the page in your language: a translation of labels.toml, which the "
            "first run writes in --out. Default: English."
        ),
    ] = None,
    language: Annotated[
        Several,
        Parameter(
            help="The languages to translate into and out of, such as cym. Default: those that "
            "the models were adapted to."
        ),
    ] = (),
    other_language: Annotated[
        str | None,
        Parameter(
            help="The language on the other side of a translation. Default: that of the models' "
            "pairs, or else English."
        ),
    ] = None,
    temperature: Annotated[
        float,
        Parameter(
            help="The sampling temperature in chats and comparisons. 0 is greedy decoding.",
            validator=Number(gte=0, lte=2),
        ),
    ] = 0.3,
    max_tokens: Annotated[
        int, Parameter(help="Maximum length of a reply, in tokens.", validator=Number(gt=0))
    ] = 512,
    workers: Annotated[
        int | None,
        Parameter(help="Number of CPU cores to use. Default: all.", validator=Number(gt=0)),
    ] = None,
    key_variable: Annotated[
        str | None, Parameter(help="The environment variable that holds the server's API key.")
    ] = None,
) -> None:
    """Open a web page where speakers try models, compare them blind, correct and review."""
    if not is_installed("serve"):
        raise UserError(how_to_install("serve", "serve"))
    from endonym.web import run

    run.serve(
        models,
        user_path(out),
        port=port,
        host=host,
        url=url,
        labels=labels and user_path(labels),
        review=review,
        review_size=review_size,
        languages=language,
        other_language=other_language,
        sampling={"temperature": round(temperature, 3), "max_tokens": max_tokens},
        workers=workers,
        key_variable=key_variable,
    )


def add_links(
    names: Annotated[list[str], Parameter(help="Each rater's name, or a nickname.")],
    /,
    *,
    out: VotesFolder,
) -> None:
    """Make a personal link for each rater. It is shown only once, and works at once."""
    from endonym.data.feedback_store import FeedbackStore
    from endonym.web.links import Links

    with FeedbackStore(user_path(out), create=False) as store:
        links = Links(store)
        if not links.address():
            raise UserError(
                "A link needs the page's address. First start `endonym serve` with --host and "
                "this --out."
            )
        for name, address in links.add(names).items():
            print(f"{name}\t{address}")


def list_links(*, out: VotesFolder) -> None:
    """Show who has a link, and how many votes and reviews each has given."""
    from endonym.data.feedback_store import FeedbackStore
    from endonym.pipeline.manifest import Table
    from endonym.pipeline.summary import format_table
    from endonym.web.links import Links

    with FeedbackStore(user_path(out), create=False) as store:
        votes = Counter(vote.comparison.rater for vote in store.votes())
        reviews = Counter(review.rater for review in store.reviews())
        rows: list[list[str | int | float | None]] = [
            [
                rater.name,
                rater.id,
                "works" if works else "revoked",
                votes[rater.id],
                reviews[rater.id],
            ]
            for rater, works in Links(store).holders().items()
        ]
    columns = ["name", "number", "link", "votes", "reviews"]
    print(format_table(Table(title="Raters", columns=columns, rows=rows)))


def revoke_link(
    name: Annotated[str, Parameter(help="The rater's name.")],
    /,
    *,
    out: VotesFolder,
    erase: Annotated[
        bool,
        Parameter(help="Also delete their name, prompts, votes, corrections and reviews for good."),
    ] = False,
) -> None:
    """Stop a rater's link from working, at once. Their votes are kept."""
    from endonym.data.feedback_store import FeedbackStore
    from endonym.web.links import Links

    with FeedbackStore(user_path(out), create=False) as store:
        rater = Links(store).revoke(name, erase)
    print(f"The link of {rater.name} no longer works.")
    if erase:
        print_status(
            "Their answers are deleted from this folder. Earlier results of `feedback` still hold "
            "them, and so do models trained on those. `endonym update` with this folder as "
            "--feedback makes a version without them. Then delete the others."
        )


def erase(
    votes: VotesFolder,
    /,
    *,
    removals: Annotated[
        Path, Parameter(help="The --out of `update` or `remove`, or the removed.npz in it.")
    ],
) -> None:
    """Delete removed text from a folder of votes, for good. The votes still count."""
    from endonym.checks.removal.record import Removal
    from endonym.checks.removal.votes import search_store
    from endonym.data.feedback_store import FeedbackStore

    removal = Removal.load(user_path(removals))
    with FeedbackStore(user_path(votes), create=False) as store, store.transaction():
        found = search_store(removal, store)
        store.erase_texts(found.comparisons, found.reviews)
    if counts := found.describe():
        print(f"{votes}: deleted the text of {counts}. Any backup of it still holds that text.")
    else:
        print(f"{votes} holds no removed text.")


LINK_COMMANDS: dict[str, Callable[..., None]] = {
    "add": add_links,
    "list": list_links,
    "revoke": revoke_link,
}
