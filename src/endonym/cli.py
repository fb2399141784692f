"""The `endonym` command, generated from the list of steps."""

import gc
import inspect
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from cyclopts import App, Parameter
from cyclopts.validators import Number
from pydantic import ValidationError

from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import say
from endonym.pipeline.recipe import complaints, load_recipe, run_steps
from endonym.pipeline.runner import estimate, run
from endonym.pipeline.step import COUNT, ShardedStep, Step
from endonym.pipeline.summary import show
from endonym.pipeline.version import __version__
from endonym.release.publish import draft, publish
from endonym.steps import STEPS

GROUPS = {
    "tokenizer": "Train a tokenizer, extend a model's, or compare several.",
    "write": "Make conversations from real text, and check each.",
    "review": "Have native speakers rate a sample of data.",
}

Out = Annotated[Path, Parameter(help="The folder to write.")]
Overwrite = Annotated[
    bool, Parameter(help="Allow a training run, or another step's result, to be replaced.")
]
DryRun = Annotated[
    bool, Parameter(help="Only show what would be asked of a teacher, or trained on.")
]


def _run_recipe(
    recipe: Annotated[Path, Parameter(help="A TOML file of steps.")],
    /,
    *,
    out: Out,
    overrides: Annotated[
        tuple[str, ...],
        Parameter("--set", help="Change one setting, as step.field=value.", show_default=False),
    ] = (),
    scheduler: Annotated[
        str | None, Parameter(help="Run the corpus steps on this Dask cluster.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a recipe. Finished steps are skipped, and an interrupted one resumes."""
    steps = load_recipe(recipe, out, STEPS, overrides, scheduler)
    for _, artifact in run_steps(steps, out, overwrite):
        show(artifact)


def _chat(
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
    from endonym.release.talk import talk

    sampling = Sampling(temperature, 0.9, 1.05) if temperature > 0 else Sampling()
    talk(model, system, sampling, max_tokens, key_variable)


def _publish(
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
        print(publish(artifact, repo, scores=scores, license=license, public=public))


def _parameter(kind: type[Step], name: str, hint: Any, positional: bool) -> inspect.Parameter:
    """One field as an argument or an option. The step's own class checks the value."""
    field = kind.model_fields[name]
    annotation: Any = str | int | None if COUNT in field.metadata else hint
    several = get_origin(annotation) is tuple
    option = Parameter(
        help=" ".join((field.description or "").split()),
        # `--against a b`, as a shell expands a glob, must not turn `b` into an argument.
        consume_multiple=several and not positional,
        metavar="COUNT" if COUNT in field.metadata else None,
        negative=None if field.default is True else (),
        show_default=not field.is_required() and field.default not in (None, ()),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else field.default,
        annotation=Annotated[list[get_args(annotation)[0]] if several else annotation, option],  # type: ignore[misc]
    )


def _command(kind: type[Step]) -> Callable[..., None]:
    argument = kind.input_fields()[0]

    def command(
        inputs: Any,
        /,
        *,
        out: Out,
        overwrite: Overwrite = False,
        dry_run: DryRun = False,
        **fields: Any,
    ) -> None:
        try:
            step = kind(**{argument: inputs}, **fields)
        except ValidationError as error:
            faults = [
                f"--{name.replace('_', '-')}: {why}" if name else why
                for name, why in complaints(kind, error)
            ]
            raise UserError("\n".join(faults)) from None
        if dry_run:
            print(estimate(step).summary)
        else:
            show(run(step, out, overwrite=overwrite))

    _, out, overwrite, dry_run, _ = inspect.signature(command).parameters.values()
    hints = get_type_hints(kind)
    # What changes the result comes before what only changes how it is reached.
    names = sorted(kind.model_fields, key=lambda name: name in ShardedStep.model_fields)
    options = [_parameter(kind, name, hints[name], False) for name in names if name != argument]
    options += [dry_run] if kind.estimates else []
    signature = inspect.Signature(
        [_parameter(kind, argument, hints[argument], True), out, *options, overwrite]
    )
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    command.__doc__ = kind.__doc__
    return command


def build_app() -> App:
    """The command and its subcommands."""
    app = App(
        name="endonym",
        help="Give a low-resource language its own language model.",
        version=__version__,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        error_formatter=lambda error: f"endonym: {error}".replace("[", r"\["),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    app.command(_run_recipe, name="run", sort_key=0)
    for position, kind in enumerate(STEPS, 1):
        group, _, name = kind.kind.rpartition(" ")
        if group and group not in app:
            app.command(App(name=group, help=GROUPS[group], sort_key=position))
        (app[group] if group else app).command(_command(kind), name=name, sort_key=position)
    for name, command in (("chat", _chat), ("publish", _publish)):
        app.command(command, name=name, sort_key=len(STEPS) + 1)
    return app


def _in_rank(command: Callable[[], None]) -> None:
    """Under torchrun the first process runs the command, and the others only help it train."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return command()
    from endonym.train import ranks

    if int(os.environ["RANK"]):
        return ranks.follow()
    command()
    return ranks.dismiss()


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A mistake or a failing disk ends it with one message and no traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin at import
    # Libraries make a million objects as they load, and collecting among them is time lost.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a source's name can be in any script
    try:
        _in_rank(lambda: build_app()(arguments))
    except UserError as error:
        sys.exit(f"endonym: {error}")
    except BrokenPipeError:  # as under `| head`
        sys.exit(1)
    except OSError as error:
        sys.exit(f"endonym: {error}\nMend that and run the same command again: it resumes.")
    except KeyboardInterrupt:
        say("\nendonym: interrupted. Run the same command again to resume.")
        sys.exit(130)
    finally:
        gc.freeze()
