"""The `endonym` command line. Each step's command is generated from its class."""

import gc
import inspect
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from cyclopts import App, Parameter
from pydantic import ValidationError

from endonym import commands
from endonym.commands import Out, Overwrite
from endonym.pipeline.errors import UserError
from endonym.pipeline.privacy import mask_private
from endonym.pipeline.progress import print_status
from endonym.pipeline.runner import estimate, run
from endonym.pipeline.step import COUNT_PARSER, ShardedStep, Step, validation_errors
from endonym.pipeline.summary import print_artifact, print_result
from endonym.pipeline.version import __version__
from endonym.steps import STEPS
from endonym.web import commands as web_commands

COMMAND_GROUPS = {
    "link": "Make, list and revoke the personal links of `serve --host`.",
    "tokenizer": "Train a tokenizer, extend a model's, or compare several.",
    "write": "Generate conversations for fine-tuning from real text, and check each.",
    "review": "Have native speakers rate a sample of generated data.",
}

OutUnlessDryRun = Annotated[
    Path | None, Parameter(help="The output folder. It is required, except with --dry-run.")
]
DryRun = Annotated[
    bool,
    Parameter(
        help="Only show what would be fetched, asked of a teacher or trained on. Write nothing."
    ),
]


def _field_parameter(
    step_type: type[Step], name: str, hint: Any, positional: bool
) -> inspect.Parameter:
    """Turn a step's field into an argument or an option. The step itself validates the value."""
    field = step_type.model_fields[name]
    annotation: Any = str | int | None if COUNT_PARSER in field.metadata else hint
    is_list = get_origin(annotation) is tuple
    option = Parameter(
        help=" ".join((field.description or "").split()),
        # A shell expands a glob to `--against a b`, where `b` must not become an argument.
        consume_multiple=is_list and not positional,
        metavar="COUNT" if COUNT_PARSER in field.metadata else None,
        negative=None if field.default is True else (),
        show_default=not field.is_required() and field.default not in (None, ()),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if field.is_required() else field.default,
        annotation=Annotated[list[get_args(annotation)[0]] if is_list else annotation, option],  # type: ignore[misc]
    )


def _step_command(step_type: type[Step]) -> Callable[..., None]:
    """Build a function that runs a step, with the signature that cyclopts reads options from."""
    argument = step_type.argument_field()

    def command(
        inputs: Any,
        /,
        *,
        out: Path | None = None,
        overwrite: Overwrite = False,
        dry_run: DryRun = False,
        **fields: Any,
    ) -> None:
        try:
            step = step_type(**{argument: inputs}, **fields)
        except ValidationError as error:
            messages = [
                f"--{name.replace('_', '-')}: {message}" if name else message
                for name, message in validation_errors(step_type, error)
            ]
            raise UserError("\n".join(messages)) from None
        if dry_run:
            print_result(estimate(step))
        elif out is None:
            raise UserError("Name the output folder with --out, or pass --dry-run.")
        else:
            print_artifact(run(step, out, overwrite=overwrite))

    _, out, overwrite, dry_run, _ = inspect.signature(command).parameters.values()
    if step_type.supports_dry_run:
        out = out.replace(annotation=OutUnlessDryRun)
    else:
        out = out.replace(annotation=Out, default=out.empty)
    hints = get_type_hints(step_type)
    # List the step's own settings before the general ones, such as `--workers`.
    names = sorted(step_type.model_fields, key=lambda name: name in ShardedStep.model_fields)
    options = [
        _field_parameter(step_type, name, hints[name], False) for name in names if name != argument
    ]
    options += [dry_run] if step_type.supports_dry_run else []
    signature = inspect.Signature(
        [_field_parameter(step_type, argument, hints[argument], True), out, *options, overwrite]
    )
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    command.__doc__ = step_type.__doc__
    return command


def build_app() -> App:
    """Build the `endonym` command with all its subcommands."""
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
    app.command(commands.update, sort_key=0.1)
    app.command(commands.trace, sort_key=0.2)
    app.command(web_commands.erase, sort_key=0.25)
    for position, step_type in enumerate(STEPS, 1):
        group, _, name = step_type.kind.rpartition(" ")
        if group and group not in app:
            app.command(App(name=group, help=COMMAND_GROUPS[group], sort_key=position))
        (app[group] if group else app).command(
            _step_command(step_type), name=name, sort_key=position
        )
    app.command(commands.chat, sort_key=len(STEPS) + 1)
    app.command(web_commands.serve, sort_key=len(STEPS) + 1)
    app.command(App(name="link", help=COMMAND_GROUPS["link"], sort_key=len(STEPS) + 1.5))
    for name, command in web_commands.LINK_COMMANDS.items():
        app["link"].command(command, name=name)
    app.command(commands.publish, sort_key=len(STEPS) + 2)
    return app


def _run_on_main_rank(command: Callable[[], None]) -> None:
    """Run the command. Under torchrun only rank 0 does, and the other ranks serve as workers."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return command()
    from endonym.train.distributed import launch

    if int(os.environ["RANK"]):
        return launch.worker_loop()
    command()
    return launch.shutdown_workers()


def _show_traceback(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Print a traceback with keys and contacts masked, since people paste them into bug reports."""
    print_status("".join(traceback.format_exception(kind, error, trace)).rstrip())


def _repeat_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Send Ctrl-C again if it arrived during a finalizer, where Python ignores exceptions."""
    if unraisable.exc_type is KeyboardInterrupt:
        # Without the delay it would arrive in this hook, and be ignored again.
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. A user's mistake or an I/O error ends it with a message, not a traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin at import
    # Importing the libraries creates about a million objects. Collect garbage less often meanwhile.
    gc.set_threshold(200_000)
    sys.excepthook = _show_traceback
    sys.unraisablehook = _repeat_lost_interrupt
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a source's name can be in any script
    try:
        _run_on_main_rank(lambda: build_app()(arguments))
    except UserError as error:
        sys.exit(mask_private(f"endonym: {error}"))
    except BrokenPipeError:  # the output was piped to a program such as `head`
        sys.exit(1)
    except OSError as error:
        remedy = "Fix that, and run the same command again to resume."
        sys.exit(mask_private(f"endonym: {error}\n{remedy}"))
    except KeyboardInterrupt:
        print_status("\nendonym: interrupted. Run the same command again to resume.")
        sys.exit(130)
    finally:
        gc.freeze()  # skips a slow garbage collection at exit
