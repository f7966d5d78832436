"""hdstream tune"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hdstream.cli import printable
from hdstream.cli.data import column_options, load_examples
from hdstream.cli.evaluate import seed_option
from hdstream.cli.model_options import model_options
from hdstream.cli.options import FILE, device_option
from hdstream.cli.terminal import json_option, print_json, print_table, progress
from hdstream.evaluation.outputs import check_output, write_output
from hdstream.formats.files.reader import Columns

if TYPE_CHECKING:
    from hdstream.model.backends.device import DeviceName


@click.command()
@click.argument("data", type=FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE.toml", help="For `hdstream train --settings`.")
@click.option("--folds", type=click.IntRange(2), default=3, show_default=True, help="Both inner and outer.")
@seed_option
@json_option
@column_options
@model_options
@device_option
def tune(
    data: tuple[Path, ...],
    output: Path,
    folds: int,
    seed: int,
    as_json: bool,
    columns: Columns,
    settings: dict[str, Any],
    device: "DeviceName",
) -> None:
    """Search for better settings by cross-validation. Give training data only. A setting that you give stays fixed."""
    from hdstream.evaluation.splits import Examples
    from hdstream.evaluation.tables import percent
    from hdstream.evaluation.tuning import as_toml, search_settings

    check_output(output, data)
    examples = Examples(*load_examples(data, columns))
    with progress("Searching") as report:
        tuning = search_settings(examples, settings, folds, seed, device, report)
    lines = ["# For `hdstream train --settings`. What is left out keeps its default.", *as_toml(tuning.settings), ""]
    write_output(output, "\n".join(lines), private=False)
    if as_json:
        print_json(asdict(tuning))
        return
    rows = [(", ".join(as_toml(trial.changes)) or "(no change)", trial.quality) for trial in tuning.trials]
    print_table(
        ("Tried", ">Accuracy", ">Macro F1"),
        [(name, percent(each.accuracy), percent(each.macro_f1)) for name, each in rows],
    )
    click.echo(
        f"\nNested estimate, on rows that the search did not see: accuracy {percent(tuning.nested.accuracy)} and macro "
        f"F1 {percent(tuning.nested.macro_f1)}, against {percent(tuning.untuned.accuracy)} and "
        f"{percent(tuning.untuned.macro_f1)} untuned.\nWrote {printable(str(output))}."
    )
