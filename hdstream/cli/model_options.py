"""The options that set a model's `Settings`, for every command that trains."""

import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click

from hdstream.cli.options import FILE
from hdstream.errors import ConfigError
from hdstream.formats.redaction import PersonalData


class _Sizes(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic in some releases
    name = "sizes"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[int]:
        try:
            spans = [] if value.lower() in ("none", "0") else [each.split("-", 1) for each in value.split(",")]
            return [size for span in spans for size in range(int(span[0]), min(int(span[-1]), 99) + 1)]
        except ValueError:
            self.fail(f"{value!r} is not a list of sizes; write 2, 1,2 or 3-5, or none")


def _personal_data(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """Naming another kind does not turn off the default for cards. Only `none` does."""
    named = set(" ".join(given).lower().replace(",", " ").split())
    if unknown := named - {*get_args(PersonalData), "none"}:
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(get_args(PersonalData))} and none")
    named |= set() if "none" in named else {"card"}
    return [kind for kind in get_args(PersonalData) if kind in named] if given else None


_OPTIONS: dict[str, dict[str, Any]] = {
    "--embedder": {"metavar": "NAME", "help": "A sentence-embedding model on the Hugging Face hub, or a folder."},
    "--embedder-prompt": {"metavar": "TEXT", "help": "What to put before each text, instead of the embedder's own."},
    "--embedding-share": {"type": float, "help": "The embedding's part of the hypervector; 1 for it alone.  [0.7]"},
    "--cascade/--no-cascade": {"help": "Embed only the texts that n-grams leave uncertain.  [on]"},
    "--algebra": {"type": click.Choice(["block", "map", "bsc", "hrr", "fhrr"]), "help": "[block]"},
    "--dimension": {"type": int, "help": "[1,048,576 for block; 10,000 for the others]"},
    "--word-ngrams": {"type": _Sizes(), "help": "Sizes from 1 to 4, or none.  [1,2]"},
    "--char-ngrams": {"type": _Sizes(), "help": "Sizes from 2 to 5, or none.  [4]"},
    "--stop-words": {"metavar": "english|FILE", "help": "Words to leave out."},
    "--stemmer": {"metavar": "LANGUAGE", "help": "Reduce words to their Snowball stems."},
    "--rule": {"type": click.Choice(["confidence", "bundle"]), "help": "`bundle` makes plain centroids.  [confidence]"},
    "--fold/--no-fold": {"help": "Read accented and look-alike letters as plain ones, and emoji as words.  [on]"},
}
_CLEANING: dict[str, dict[str, Any]] = {
    "--strip-html/--keep-html": {"help": "Reduce HTML to its text.  [keep]"},
    "--strip-quotes/--keep-quotes": {"help": "Drop quoted replies.  [keep]"},
    "--redact": {
        "metavar": "KINDS",
        "multiple": True,
        "callback": _personal_data,
        "help": "Replace any of email,phone,iban as well as card numbers; or none.  [card]",
    },
}


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `settings`: the keywords for `Model` that the user chose."""
    return _with_settings(command, _OPTIONS | _CLEANING)


def cleaning_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `settings`, with options only for those that change a text before it is encoded."""
    return _with_settings(command, _CLEANING)


def _with_settings(command: Callable[..., None], options: dict[str, dict[str, Any]]) -> Callable[..., None]:
    names = [flag.split("/")[0].removeprefix("--").replace("-", "_") for flag in options]

    @wraps(command)
    def with_settings(settings_file: Path | None, **arguments: Any) -> None:
        chosen = {name: value for name in names if (value := arguments.pop(name)) is not None}
        if chosen.get("stop_words", "english") != "english":
            chosen["stop_words"] = _read(Path(chosen["stop_words"])).replace(",", " ").split()
        command(settings=(_read_settings(settings_file) if settings_file else {}) | chosen, **arguments)

    decorated = with_settings
    for flag, details in reversed(options.items()):
        decorated = click.option(flag, default=None, **details)(decorated)
    described = "Settings in TOML, as `hdstream tune` writes them. Options override them."
    return click.option("--settings", "settings_file", type=FILE, help=described)(decorated)


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_read(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}") from None


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: is not UTF-8 text; save it as UTF-8") from None
