"""The command line: thin commands over the model, the formats, the stream and evaluation."""

import warnings
from importlib import import_module

import click

from hdstream.errors import HdstreamError

# A command's module is imported only when it runs, which keeps `--help` fast.
_COMMANDS = {
    "demo": "Watch the whole loop on an embedded broker.",
    "read": "Show the texts, fields and labels that a model would get from files.",
    "train": "Make a model from labelled files.",
    "classify": "Label texts with a model.",
    "evaluate": "Score a model on labelled files.",
    "explain": "Say why a text or record got its label.",
    "tune": "Search for better settings by cross-validation.",
    "compare": "Compare hdstream with classical models on your data.",
    "check": "Check a router's config against Kafka, changing nothing.",
    "run": "Run one worker of a router.",
    "feedback": "Send, list, undo, erase or freeze a router's lessons.",
    "labels": "List, add, rename, merge or retire a router's labels.",
    "model": "Show, pull, push or roll back a router's model.",
    "review": "Label the records that a router was unsure of.",
    "replay": "Route dead letters or a range of input again.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"hdstream.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        warnings.showwarning = lambda message, *_: click.echo(f"Warning: {message}", err=True)
        try:
            return super().invoke(ctx)
        except HdstreamError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None


def printable(text: str) -> str:
    """Users' text for a terminal: control characters, which could move the cursor or worse, are spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else " " if each.isspace() else ascii(each)[1:-1] for each in text)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hdstream")
def main() -> None:
    """Route text through Kafka with a model that learns from feedback."""
