"""Arguments and options that several commands share."""

import re
import time
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from hdstream.errors import ConfigError

_Command = TypeVar("_Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path)

device_option = click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True)
embedder_copy_option = click.option("--embedder", metavar="FOLDER", help="A copy of the embedder that the model pins.")


def config_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `config`, loaded and checked."""

    @click.argument("config", type=FILE)
    @wraps(command)
    def with_config(config: Path, **arguments: object) -> None:
        from hdstream.stream.config import Config

        command(config=Config.load(config), **arguments)

    return with_config


class Moment(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic in some releases
    """A time, in milliseconds since 1970."""

    name = "time"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if ago := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", value.strip().lower()):
            return int((time.time() - float(ago[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[ago[2]]) * 1000)
        try:
            return round(datetime.fromisoformat(value.strip().upper()).timestamp() * 1000)
        except (ValueError, OverflowError):
            self.fail(
                f"{value!r} is not a time; write 90m, 2h or 3d (ago), 2027-01-31T14:05 (local) or 2027-01-31T14:05Z"
            )


def time_range_options(command: _Command) -> _Command:
    since = click.option("--since", type=Moment(), help="From this time: 90m, 2h, 3d ago, or ISO 8601.")
    return since(click.option("--until", type=Moment(), help="Before this time.")(command))


def check_model_output(path: Path) -> None:
    """Before any work is done, and so that a slip cannot replace a config or a data file."""
    from hdstream.model.serialization import is_model_file

    if not path.absolute().parent.is_dir():
        raise ConfigError(f"{path}: cannot write the model, since its folder does not exist")
    if path.is_file() and path.stat().st_size and not is_model_file(path):
        raise ConfigError(f"{path}: exists and is not a model; write the model somewhere else, or remove it first")
