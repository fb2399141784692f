"""The commands that are not steps, such as `init`, `plan`, `run`, `update` and `trace`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number

from endonym.pipeline.errors import UserError
from endonym.pipeline.privacy import mask_private
from endonym.pipeline.progress import print_status
from endonym.pipeline.runner import Artifact
from endonym.pipeline.schedule import run_steps
from endonym.pipeline.step import RUNS_SUFFIX
from endonym.pipeline.summary import format_table, print_artifact, print_result
from endonym.release.publish.run import prepare_upload
from endonym.release.publish.run import publish as publish_artifact
from endonym.steps import open_recipe

Out = Annotated[Path, Parameter(help="The output folder.")]
Overwrite = Annotated[
    bool, Parameter(help="Allow a training run, or the output of a different step, to be replaced.")
]
RecipeFile = Annotated[Path, Parameter(help="The recipe: a TOML file of steps.")]
Overrides = Annotated[
    tuple[str, ...],
    Parameter(
        "--set",
        help="Override one setting of the recipe, as step.field=value. May be repeated.",
        show_default=False,
    ),
]
Until = Annotated[
    str | None, Parameter(help="Use only this step and the steps that it depends on. Default: all.")
]
KeyVariable = Annotated[
    str | None, Parameter(help="The environment variable that holds the server's API key.")
]
Workers = Annotated[
    int | None,
    Parameter(help="Number of CPU cores to use. Default: all of them.", validator=Number(gt=0)),
]
Texts = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]


def init(
    languages: Annotated[
        list[str],
        Parameter(help="Each language's ISO 639 code or name, such as cym, Welsh or Cymraeg."),
    ],
    /,
    *,
    text: Annotated[
        Texts,
        Parameter(
            help="All that you have: files, folders, ZIP files or hf:// data sets. They are sorted "
            "into text, translation pairs, documents to align, word lists and conversations. To "
            "state an input's language yourself, write CODE=PATH. Default: data from open "
            "collections, which `gather` fetches."
        ),
    ] = (),
    out: Annotated[Path, Parameter(help="The folder to write recipe.toml in.")],
    other_language: Annotated[
        str | None,
        Parameter(
            help="The language on the other side of your translations, such as spa. Default: the "
            "one that most of them are in, or else English."
        ),
    ] = None,
    test: Annotated[
        Texts, Parameter(help="Separate text to evaluate on. Default: a held-out part of --text.")
    ] = (),
    english: Annotated[
        Texts,
        Parameter(
            help="Real English text to replay, beside what the base generates, so that the model "
            "does not forget English. Default: none, or FineWeb-Edu for a long run."
        ),
    ] = (),
    keep: Annotated[
        Texts,
        Parameter(
            help="More languages that the base knows and must not forget, such as spa. English "
            "and the other language of your pairs are always kept."
        ),
    ] = (),
    base: Annotated[
        str | None,
        Parameter(
            help="The pretrained model to adapt: a folder, or a name on the Hugging Face Hub. "
            "Default: the best built-in choice that fits this machine."
        ),
    ] = None,
    hours: Annotated[
        float | None,
        Parameter(
            help="The time that the whole recipe may take, in hours. Default: 24 on a GPU, and "
            "20 minutes on a CPU.",
            validator=Number(gt=0, lt=1e5),
        ),
    ] = None,
    teacher: Annotated[
        str | None,
        Parameter(
            help="A chat model on this machine that back-translates your text and writes questions "
            "for it: a folder, a name on the Hugging Face Hub, or a GGUF file. It can be the "
            "`adapted` folder of an earlier run. Default: no teacher."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        Parameter(
            help="The OpenAI-compatible server of a teacher model, instead of --teacher, as "
            "http://HOST:PORT/v1. Default: no teacher."
        ),
    ] = None,
    model: Annotated[
        str | None, Parameter(help="The teacher's model name, if the server has several models.")
    ] = None,
    key_variable: KeyVariable = None,
    workers: Workers = None,
    overwrite: Annotated[bool, Parameter(help="Replace an existing recipe.toml.")] = False,
) -> None:
    """Write a recipe that goes from your text to a GGUF file, sized for this machine."""
    from endonym.plan.init.run import init as write_recipe

    recipe = write_recipe(
        languages,
        text,
        out,
        other_language=other_language,
        test=test,
        english=english,
        keep=keep,
        base=base,
        hours=hours,
        teacher=teacher,
        endpoint=endpoint,
        model=model,
        key_variable=key_variable,
        workers=workers,
        overwrite=overwrite,
        show=lambda table: print(f"{format_table(table)}\n", flush=True),
    )
    plan(recipe, out=out, workers=workers)
    options = ["--workers", str(workers)] if workers else []
    next_command = shlex.join(["endonym", "run", str(recipe), "--out", str(out), *options])
    print(f"Wrote {recipe}. Next:\n  {next_command}")


def plan(
    recipe: RecipeFile,
    /,
    *,
    out: Annotated[Path, Parameter(help="The output folder that `run` would be given.")],
    overrides: Overrides = (),
    until: Until = None,
    workers: Workers = None,
    trial: Annotated[
        bool, Parameter(help="Also run every step on a small sample, to find errors early.")
    ] = False,
) -> None:
    """Show a recipe's progress, what is missing, and the time, memory and disk that it needs."""
    from endonym.plan.plan import plan_recipe
    from endonym.plan.trial import try_recipe

    result = plan_recipe(recipe, out, overrides=overrides, until=until, workers=workers)
    missing = result.results["missing"]
    for table in result.tables:
        print(f"{format_table(table)}\n")
    for warning in result.warnings:
        print(mask_private(f"  Warning: {warning}"))
    for message in missing:
        print(mask_private(f"  Missing: {message}"))
    if missing:
        print(result.summary, "It cannot run yet.")
    elif result.warnings:
        print(result.summary, "It can run, but read the warnings first.")
    else:
        print(result.summary, "Nothing is missing.")
    if trial:
        trial_result = try_recipe(recipe, out, overrides=overrides, until=until, workers=workers)
        print_result(trial_result)
        if errors := [*trial_result.results["failed"].values(), *missing]:
            raise UserError("\n".join(errors))


def run(
    recipe: RecipeFile,
    /,
    *,
    out: Annotated[Path, Parameter(help="The output folder. Each step writes a subfolder of it.")],
    overrides: Overrides = (),
    until: Until = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None,
        Parameter(help="Address of a Dask scheduler for the corpus steps. Default: this machine."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a recipe. Finished steps are skipped, and an interrupted step resumes."""
    loaded = open_recipe(recipe, out, overrides, until, scheduler, workers)
    for name, artifact in run_steps(loaded, overwrite):
        print_artifact(artifact, summary_only=RUNS_SUFFIX in name)


def _selector(text: str) -> Parameter:
    return Parameter(help=text, consume_multiple=True, show_default=False)


Sources = Annotated[tuple[str, ...], _selector("Sources of the documents, as `remove` takes them.")]
Ids = Annotated[
    tuple[str, ...], _selector("Ids of the documents. That of a whole file is its path.")
]
Where = Annotated[tuple[str, ...], _selector('Metadata values, such as "author=Mair Jones".')]
Urls = Annotated[tuple[str, ...], _selector("URLs or domains of the documents.")]
Lists = Annotated[tuple[str, ...], _selector("Text files with one URL or domain on each line.")]


def update(
    run: Annotated[
        Path, Parameter(help="The last version: the --out of a finished run or update.")
    ],
    /,
    *,
    out: Annotated[Path, Parameter(help="A new folder for the new version, beside the old one.")],
    text: Annotated[Texts, Parameter(help="New documents, of any kind that `init` takes.")] = (),
    feedback: Annotated[
        Path | None, Parameter(help="Speakers' votes and corrections: the --out of `serve`.")
    ] = None,
    source: Sources = (),
    id: Ids = (),
    where: Where = (),
    url: Urls = (),
    lists: Lists = (),
    base: Annotated[
        str | None,
        Parameter(help="Start again from this base, with all the data. Default: go on from RUN."),
    ] = None,
    max_kl: Annotated[
        float | None,
        Parameter(
            help="The forgetting budget: the largest KL divergence from the last model, in nats "
            "per token. Default: that of RUN.",
            validator=Number(gt=0, lt=1e3),
        ),
    ] = None,
    hours: Annotated[
        float | None,
        Parameter(
            help="The time to size the training for, in hours. Default: as for `init`.",
            validator=Number(gt=0, lt=1e5),
        ),
    ] = None,
    until: Annotated[
        str | None,
        Parameter(help="Stop after this step, such as `merged`, which needs no llama.cpp."),
    ] = None,
    workers: Workers = None,
    overwrite: Annotated[bool, Parameter(help="Replace another update in --out.")] = False,
) -> None:
    """Make a model's next version from new documents, feedback and removal requests.

    --source, --id, --where, --url and --lists name documents to REMOVE, for good.
    If the last model was trained on them, training starts again from the base.
    """
    from endonym.plan.update.run import update as update_run

    update_run(
        run,
        out,
        text=text,
        feedback=feedback,
        source=source,
        id=id,
        where=where,
        url=url,
        lists=lists,
        base=base,
        max_kl=max_kl,
        hours=hours,
        until=until,
        workers=workers,
        overwrite=overwrite,
        show=lambda done: (
            print_artifact(done) if isinstance(done, Artifact) else print_result(done)
        ),
    )


def trace(
    folder: Annotated[Path, Parameter(help="The --out of a run, or a folder that holds several.")],
    /,
    *,
    source: Sources = (),
    id: Ids = (),
    where: Where = (),
    url: Urls = (),
    lists: Lists = (),
) -> None:
    """Say which corpora, data sets, models and exports contain some documents."""
    from endonym.corpus.removal.trace import trace as trace_documents

    print_result(trace_documents(folder, source=source, id=id, where=where, url=url, lists=lists))


def chat(
    model: Annotated[
        str,
        Parameter(
            help="The model: a folder, a GGUF file, a name on the Hugging Face Hub, or a server "
            "as http://HOST:PORT/v1#MODEL."
        ),
    ],
    /,
    *,
    system: Annotated[
        str | None, Parameter(help="The system prompt. Default: the model's own, if it has one.")
    ] = None,
    temperature: Annotated[
        float, Parameter(help="The sampling temperature. 0 is greedy decoding.")
    ] = 0.3,
    max_tokens: Annotated[
        int, Parameter(help="Maximum length of a reply, in tokens.", validator=Number(gt=0))
    ] = 512,
    key_variable: KeyVariable = None,
    workers: Workers = None,
) -> None:
    """Chat with a model in the terminal."""
    from endonym.client.chat_model import load
    from endonym.release.chat import run_chat

    with load(model, workers=workers, concurrency=1, key_variable=key_variable) as loaded:
        run_chat(loaded, system, temperature=max(temperature, 0), max_tokens=max_tokens)


def publish(
    artifact: Annotated[
        Path, Parameter(help="The output folder of a model, a GGUF export or a data set.")
    ],
    /,
    *,
    repo: Annotated[str, Parameter(help="The repository on the Hugging Face Hub, as OWNER/NAME.")],
    scores: Annotated[
        tuple[Path, ...],
        Parameter(
            help="Output folders of `eval` and `compare`, whose scores go on the card.",
            consume_multiple=True,
            show_default=False,
        ),
    ] = (),
    license: Annotated[
        str | None,
        Parameter(
            help="The licence, by its id on the Hub, such as apache-2.0. Default: that of the "
            "export or of the base model, or else `other`."
        ),
    ] = None,
    public: Annotated[bool, Parameter(help="Make the repository public.")] = False,
    dry_run: Annotated[
        bool, Parameter(help="Only show the card and list the files. Upload nothing.")
    ] = False,
) -> None:
    """Upload a model or a data set to the Hugging Face Hub with a card, privately by default."""
    if dry_run:
        card, files, _ = prepare_upload(artifact, repo, scores, license)
        print_status(f"These files would be uploaded with the card: {', '.join(files)}")
        print(card)
    else:
        print(publish_artifact(artifact, repo, scores=scores, license=license, public=public))
