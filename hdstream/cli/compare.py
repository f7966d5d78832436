"""hdstream compare"""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hdstream.cli.data import column_options, load_examples
from hdstream.cli.evaluate import SHARE, seed_option
from hdstream.cli.model_options import model_options
from hdstream.cli.options import FILE, device_option
from hdstream.cli.terminal import json_option, plural, print_json, print_table, progress
from hdstream.formats.files.reader import Columns

if TYPE_CHECKING:
    from hdstream.model.backends.device import DeviceName

_USUAL_HOLDOUT = 0.2


@click.command()
@click.argument("data", type=FILE, nargs=-1, required=True)
@click.option("--test", type=FILE, multiple=True, metavar="DATA", help="Test on this. Repeatable.")
@click.option("--holdout", type=SHARE, metavar="SHARE", help=f"Or test on this share of DATA.  [{_USUAL_HOLDOUT}]")
@click.option("--lstm", is_flag=True, help="Also train a small LSTM, which is slow.")
@click.option("--centroids", metavar="EMBEDDER", help="Also try the centroids of this model's sentence embeddings.")
@seed_option
@json_option
@column_options
@model_options
@device_option
def compare(
    data: tuple[Path, ...],
    test: tuple[Path, ...],
    holdout: float | None,
    lstm: bool,
    centroids: str | None,
    seed: int,
    as_json: bool,
    columns: Columns,
    settings: dict[str, Any],
    device: "DeviceName",
) -> None:
    """Compare hdstream with classical models, all on the same split. Settings apply to hdstream alone."""
    from hdstream.evaluation.baselines.comparison import contenders, race
    from hdstream.evaluation.scores import describe_overlap
    from hdstream.evaluation.splits import Examples, Split, hold_out, require_two_labels
    from hdstream.evaluation.tables import percent
    from hdstream.model.encoding.encoder import Encoder
    from hdstream.model.settings import Settings

    if test and holdout:
        raise click.UsageError("give only one of --test and --holdout")
    checked, examples = Settings.of(settings), Examples(*load_examples(data, columns))
    if test:
        split = Split(examples, Examples(*load_examples(test, columns, examples.labels)))
        taught = set(Encoder(checked).keys(examples.texts))
        if seen := sum(key in taught for key in Encoder(checked).keys(split.test.texts)):
            warnings.warn(describe_overlap(seen, len(split.test.texts)), stacklevel=1)
    else:
        split = hold_out(examples, holdout or _USUAL_HOLDOUT, checked, seed)
    require_two_labels(split.train.labels)
    chosen, results = contenders(settings, device, centroids, lstm), []
    with progress("Comparing") as report:
        for result in race(chosen, split):
            results.append(result)
            report(len(results), len(chosen))
    results.sort(key=lambda result: -result.accuracy)
    train_rows, test_rows = len(split.train.texts), len(split.test.texts)
    if as_json:
        print_json({"train_rows": train_rows, "test_rows": test_rows, "models": list(map(asdict, results))})
        return
    click.echo(f"Trained on {plural(train_rows, 'text')}, and tested on {test_rows:,}.")
    print_table(
        ("Model", ">Accuracy", ">Macro F1", ">Training s", ">CPU s", ">Messages/s", ">Per CPU s"),
        [
            (
                *(each.model, percent(each.accuracy), percent(each.macro_f1)),
                *(f"{each.training_seconds:.2f}", f"{each.training_cpu_seconds:.2f}"),
                *(round(each.messages_per_second), round(each.messages_per_cpu_second)),
            )
            for each in results
        ],
    )
