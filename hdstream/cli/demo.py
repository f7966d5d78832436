"""hdstream demo"""

import asyncio
from importlib.resources import as_file, files
from pathlib import Path

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from hdstream.cli import printable
from hdstream.cli.data import column_options, stream_examples
from hdstream.cli.options import FILE
from hdstream.demo.script import Demo, Scene
from hdstream.formats.files.reader import Columns

_TOPICS_SHOWN = 8


@click.command()
@click.option("--seconds", type=click.FloatRange(0), default=15, show_default=True, help="How long to stream for.")
@click.option("--data", type=FILE, help="Your labelled file, instead of the sample tickets.")
@column_options
def demo(seconds: float, data: Path | None, columns: Columns) -> None:
    """Run a real router on an embedded broker, correct it, and watch it learn. Needs no Kafka."""
    with as_file(files("hdstream.demo") / "samples.csv") as samples:
        play = Demo(list(stream_examples([data or samples], columns)), seconds)
    console, scene = Console(highlight=False), play.scene
    console.print("Starting a router on an embedded broker. The first run also compiles the model's kernels.")
    with Live(console=console, auto_refresh=False) as live:

        def show() -> None:
            if console.is_terminal:
                live.update(_picture(scene), refresh=True)
            else:
                console.print(_progress(scene), soft_wrap=True)

        asyncio.run(play.play(show))
    if not scene.accuracies:
        return
    if not console.is_terminal:
        console.print(_topics(scene))
    console.print(
        f"\nThe router began with one example of each of {scene.seeded} labels and handled {scene.topics.total():,} "
        f"messages. It was taught the {scene.reviewed:,} that it sent to review and the {scene.corrected:,} that it "
        f"misrouted.\nAccuracy on {scene.unseen:,} unseen messages: {scene.accuracies[0]:.1%} -> "
        f"{scene.accuracies[-1]:.1%}.\nNext: `hdstream train YOUR_FILE -o model.hds`, then `hdstream run router.toml`.",
        markup=False,
    )


def _progress(scene: Scene) -> str:
    return (
        f"{scene.topics.total():>6,} handled  {scene.reviewed:>5,} reviewed  {scene.corrected:>4,} corrected  "
        f"accuracy on unseen {scene.accuracies[-1]:.1%}"
    )


def _topics(scene: Scene) -> Table:
    table = Table("topic", Column("records", justify="right"), "", box=None, pad_edge=False)
    busiest = scene.topics.most_common(_TOPICS_SHOWN)
    for topic, count in busiest:
        table.add_row(topic, f"{count:,}", Text("#" * round(30 * count / busiest[0][1]), "cyan"))
    if others := len(scene.topics) - len(busiest):
        table.add_row(f"and {others} more", f"{scene.topics.total() - sum(count for _, count in busiest):,}")
    return table


def _picture(scene: Scene) -> RenderableType:
    columns = Column("message", no_wrap=True, ratio=3), Column("went to", no_wrap=True, ratio=2)
    recent = Table(*columns, Column("feedback", no_wrap=True, ratio=1), box=None, pad_edge=False, expand=True)
    for record, truth in scene.recent:
        taught = record.reason or record.label != truth
        colour = "yellow" if record.reason else "red" if taught else "green"
        went = Text(f"{record.confidence:>4.0%} {record.topic}", colour)
        recent.add_row(Text(printable(record.text[:200])), went, Text(printable(truth) if taught else ""))
    curve = Text("".join("▁▂▃▄▅▆▇█"[min(int(accuracy * 8), 7)] for accuracy in scene.accuracies), "green")
    return Group("", recent, "", _topics(scene), "", Text(_progress(scene).strip(), "bold"), curve)
