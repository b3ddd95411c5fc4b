"""The `ctgen` command. Heavy imports wait inside each command, so that help and usage errors are quick."""

import io
import sys
import warnings
from typing import Annotated

import typer

import ctgen
from ctgen.cli.course import course, export, fetch, grade, rules, stamp
from ctgen.cli.describe import describe
from ctgen.cli.distill import distill
from ctgen.cli.evaluate import evaluate
from ctgen.cli.generate import generate
from ctgen.cli.reproduce import reproduce
from ctgen.cli.train import train
from ctgen.errors import CtgenError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
LIBRARY_COMMANDS = (generate, describe, train, distill, evaluate, reproduce)
INSTRUCTOR_COMMANDS = (fetch, stamp, export, grade, rules)
for command in (course, *LIBRARY_COMMANDS, *INSTRUCTOR_COMMANDS):
    app.command()(command)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Controlled text generation: steer a language model with a classifier."""
    if version or context.invoked_subcommand is None:
        print(f"ctgen {ctgen.__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe cannot encode every character
    warnings.formatwarning = lambda message, *place, **line: f"ctgen: {message}\n"
    try:
        return app(arguments, prog_name="ctgen", standalone_mode=False) or 0
    except CtgenError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.strerror}: {error.filename}" if error.filename else str(error)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors, whose class is not public
            raise
        message = error.format_message()
    print(f"ctgen: {' '.join(message.splitlines())}", file=sys.stderr)
    return 2
