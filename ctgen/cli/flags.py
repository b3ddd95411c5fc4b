"""What the flags of several commands share."""

from typing import Annotated, Any

import typer


def flag(text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=text, **options)


def argument(name: str, text: str) -> Any:
    return typer.Argument(metavar=name, help=text)


DeviceFlag = Annotated[str | None, flag("cpu, cuda, cuda:N or mps. [default: cuda if present]")]
