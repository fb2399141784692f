"""The `endonym` command, generated from the list of steps."""

import gc
import inspect
import io
import os
import sys
import traceback
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from cyclopts import App, Parameter
from pydantic import ValidationError

from endonym import commands
from endonym.commands import Out, Overwrite
from endonym.pipeline.errors import UserError
from endonym.pipeline.privacy import mask_private
from endonym.pipeline.progress import say
from endonym.pipeline.runner import estimate, run
from endonym.pipeline.step import COUNT, ShardedStep, Step, complaints
from endonym.pipeline.summary import show, tell
from endonym.pipeline.version import __version__
from endonym.steps import STEPS

GROUPS = {
    "tokenizer": "Train a tokenizer, extend a model's, or compare several.",
    "write": "Make conversations from real text, and check each.",
    "review": "Have native speakers rate a sample of data.",
}

DryRun = Annotated[
    bool, Parameter(help="Only show what would be asked of a teacher, or trained on.")
]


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
            tell(estimate(step))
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
        error_formatter=lambda error: mask_private(f"endonym: {error}").replace("[", r"\["),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    app.command(commands.init, sort_key=-2)
    app.command(commands.plan, sort_key=-1)
    app.command(commands.run, sort_key=0)
    for position, kind in enumerate(STEPS, 1):
        group, _, name = kind.kind.rpartition(" ")
        if group and group not in app:
            app.command(App(name=group, help=GROUPS[group], sort_key=position))
        (app[group] if group else app).command(_command(kind), name=name, sort_key=position)
    app.command(commands.chat, sort_key=len(STEPS) + 1)
    app.command(commands.publish, sort_key=len(STEPS) + 2)
    return app


def _in_rank(command: Callable[[], None]) -> None:
    """Under torchrun the first process runs the command, and the others only help it train."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return command()
    from endonym.train.distributed import launch as ranks

    if int(os.environ["RANK"]):
        return ranks.follow()
    command()
    return ranks.dismiss()


def _show_traceback(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Print a traceback with keys and contacts masked, since people paste them into bug reports."""
    say("".join(traceback.format_exception(kind, error, trace)).rstrip())


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A mistake or a failing disk ends it with one message and no traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin at import
    # Libraries make a million objects as they load, and collecting among them is time lost.
    gc.set_threshold(200_000)
    sys.excepthook = _show_traceback
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a source's name can be in any script
    try:
        _in_rank(lambda: build_app()(arguments))
    except UserError as error:
        sys.exit(mask_private(f"endonym: {error}"))
    except BrokenPipeError:  # as under `| head`
        sys.exit(1)
    except OSError as error:
        remedy = "Mend that and run the same command again: it resumes."
        sys.exit(mask_private(f"endonym: {error}\n{remedy}"))
    except KeyboardInterrupt:
        say("\nendonym: interrupted. Run the same command again to resume.")
        sys.exit(130)
    finally:
        gc.freeze()
