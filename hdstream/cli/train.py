"""hdstream train"""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import click

from hdstream.cli import printable
from hdstream.cli.options import FILE, column_options, load_examples
from hdstream.cli.terminal import plural, progress
from hdstream.errors import ConfigError, DataError
from hdstream.formats.datafiles import Columns


@click.command()
@click.argument("data", type=FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, required=True, metavar="MODEL", help="The model file to write.")
@column_options
def train(data: tuple[Path, ...], output: Path, columns: Columns) -> None:
    """Make a model from labelled JSON Lines or CSV files."""
    from hdstream.model.api import Model

    if output.exists() and any(path.exists() and path.samefile(output) for path in data):
        raise ConfigError(f"{output} is one of the data files; write the model somewhere else")
    started = time.monotonic()
    texts, labels = load_examples(data, columns)
    if len(set(labels)) < 2:
        raise DataError(f"every row has the label {labels[0][:60]!r}; a model needs at least two")
    _check_spellings(labels)
    with progress("Training") as report:
        model = Model(device="cpu").fit(texts, labels, on_progress=report)
    model.save(output)
    distinct = len(model.state.memory) + model.state.evicted
    click.echo(
        f"Learned {plural(len(model.labels), 'label')} from {plural(len(texts), 'row')} ({distinct:,} distinct texts) "
        f"in {time.monotonic() - started:.1f} s. Wrote {printable(str(output))}."
    )
    if model.state.evicted:
        warnings.warn(
            f"the model's memory keeps {len(model.state.memory):,} of the texts; an undo or erase refits from those",
            stacklevel=1,
        )


def _check_spellings(labels: Iterable[str]) -> None:
    """'Billing' beside 'billing' is most likely one class, and would get two topics."""
    spellings = defaultdict(list)
    for label in sorted(set(labels)):
        spellings[label.casefold()].append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            warnings.warn(f"the labels {' and '.join(map(repr, alike))} differ only in case", stacklevel=1)
