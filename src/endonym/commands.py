"""The commands that are no steps."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from cyclopts.validators import Number

from endonym.pipeline.errors import UserError
from endonym.pipeline.privacy import mask_private
from endonym.pipeline.progress import say
from endonym.pipeline.schedule import run_steps
from endonym.pipeline.step import RUNS
from endonym.pipeline.summary import lay_out, show, tell
from endonym.release.publish.run import draft
from endonym.release.publish.run import publish as upload
from endonym.steps import open_recipe

Out = Annotated[Path, Parameter(help="The folder to write.")]
Overwrite = Annotated[
    bool, Parameter(help="Allow a training run, or another step's result, to be replaced.")
]
RecipeFile = Annotated[Path, Parameter(help="A TOML file of steps.")]
Overrides = Annotated[
    tuple[str, ...],
    Parameter("--set", help="Change one setting, as step.field=value.", show_default=False),
]
Until = Annotated[str | None, Parameter(help="Only this step, and those that it stands on.")]


Texts = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]


def init(
    languages: Annotated[list[str], Parameter(help="ISO 639 codes, such as gla.")],
    /,
    *,
    text: Annotated[
        Texts, Parameter(help="Files, folders or hf:// data sets. CODE=PATH says whose one is.")
    ],
    out: Annotated[Path, Parameter(help="The folder for recipe.toml.")],
    test: Annotated[
        Texts, Parameter(help="Other text to score on. The default is a part of the text.")
    ] = (),
    english: Annotated[
        Texts, Parameter(help="To replay. The default is what the base writes, or FineWeb-Edu.")
    ] = (),
    base: Annotated[str | None, Parameter(help="The default is the best that fits.")] = None,
    hours: Annotated[
        float | None,
        Parameter(
            help="The time to spend: 24 on a GPU, 0.3 on a CPU.", validator=Number(gt=0, lt=1e5)
        ),
    ] = None,
    endpoint: Annotated[str | None, Parameter(help="A teacher, as http://HOST:PORT/v1.")] = None,
    model: Annotated[str | None, Parameter(help="The teacher's name there.")] = None,
    key_variable: Annotated[str | None, Parameter(help="Holds the teacher's API key.")] = None,
    overwrite: Annotated[bool, Parameter(help="Replace a recipe that is there.")] = False,
) -> None:
    """Look at some text and at this machine, and write a recipe from corpus to GGUF."""
    from endonym.plan.init.run import init as write

    teacher: dict[str, Any] = {"endpoint": endpoint, "model": model, "key_variable": key_variable}
    given: dict[str, Any] = {"test": test, "english": english, "base": base, "hours": hours}
    recipe = write(languages, text, out, **given, **teacher, overwrite=overwrite)
    plan(recipe, out=out)
    print(
        f"Wrote {recipe}. Next:\n  {shlex.join(['endonym', 'run', str(recipe), '--out', str(out)])}"
    )


def plan(
    recipe: RecipeFile,
    /,
    *,
    out: Out,
    overrides: Overrides = (),
    until: Until = None,
    trial: Annotated[bool, Parameter(help="Then run every step on a sliver of the data.")] = False,
) -> None:
    """Say what a recipe has done, what it lacks, and what the rest will take."""
    from endonym.plan.plan import plan_recipe
    from endonym.plan.trial import try_recipe

    found = plan_recipe(recipe, out, overrides=overrides, until=until)
    for table in found.tables:
        print(f"{lay_out(table)}\n")
    for warning in found.warnings:
        print(mask_private(f"  Warning: {warning}"))
    for fault in (missing := found.results["missing"]):
        print(mask_private(f"  Missing: {fault}"))
    ready = "It can run, but read the warnings first." if found.warnings else "Nothing is missing."
    print(found.summary, "It cannot run yet." if missing else ready)
    if trial:
        tell(tried := try_recipe(recipe, out, overrides=overrides, until=until))
        if faults := [*tried.results["failed"].values(), *missing]:
            raise UserError("\n".join(faults))


def run(
    recipe: RecipeFile,
    /,
    *,
    out: Out,
    overrides: Overrides = (),
    until: Until = None,
    scheduler: Annotated[
        str | None, Parameter(help="Run the corpus steps on this Dask cluster.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a recipe. Finished steps are skipped, and an interrupted one resumes."""
    for name, artifact in run_steps(
        open_recipe(recipe, out, overrides, until, scheduler), overwrite
    ):
        show(artifact, briefly=RUNS in name)


def chat(
    model: Annotated[str, Parameter(help="A folder, a GGUF file, a name on the Hub or a server.")],
    /,
    *,
    system: Annotated[str | None, Parameter(help="In place of the model's own prompt.")] = None,
    temperature: Annotated[float, Parameter(help="0 takes the likeliest token.")] = 0.3,
    max_tokens: Annotated[int, Parameter(help="The longest reply.", validator=Number(gt=0))] = 512,
    key_variable: Annotated[str | None, Parameter(help="Holds a server's API key.")] = None,
) -> None:
    """Talk to a model."""
    from endonym.data.conversations import Sampling
    from endonym.release.chat import talk

    sampling = Sampling(temperature, 0.9, 1.05) if temperature > 0 else Sampling()
    talk(model, system, sampling, max_tokens, key_variable)


def publish(
    artifact: Annotated[Path, Parameter(help="The folder of a model, an export or a data set.")],
    /,
    *,
    repo: Annotated[str, Parameter(help="Its name on the Hub, as OWNER/NAME.")],
    scores: Annotated[
        tuple[Path, ...],
        Parameter(help="What eval and compare wrote.", consume_multiple=True, show_default=False),
    ] = (),
    license: Annotated[str | None, Parameter(help="The Hub's id for its licence.")] = None,
    public: Annotated[bool, Parameter(help="Let everybody see it.")] = False,
    dry_run: Annotated[bool, Parameter(help="Only show the card and the files.")] = False,
) -> None:
    """Upload a model or a data set to the Hugging Face Hub with a card, privately by default."""
    if dry_run:
        card, files, _ = draft(artifact, repo, scores, license)
        say(f"These would be sent with the card: {', '.join(files)}")
        print(card)
    else:
        print(upload(artifact, repo, scores=scores, license=license, public=public))
