"""hdstream evaluate"""

from pathlib import Path

import click

from hdstream.cli.options import FILE, column_options, device_option, load_examples
from hdstream.cli.terminal import json_option, print_json
from hdstream.formats.datafiles import Columns


@click.command()
@click.argument("model_path", metavar="MODEL", type=FILE)
@click.argument("data", type=FILE, nargs=-1, required=True)
@json_option
@column_options
@device_option
def evaluate(model_path: Path, data: tuple[Path, ...], as_json: bool, columns: Columns, device: str) -> None:
    """Score a model on labelled files."""
    from sklearn.metrics import accuracy_score, f1_score

    from hdstream.model.api import Model

    model = Model.load(model_path, device=device)
    texts, labels = load_examples(data, columns)
    predicted = model.predict(texts)
    scores = {"accuracy": accuracy_score(labels, predicted), "macro_f1": f1_score(labels, predicted, average="macro")}
    print_json(scores) if as_json else click.echo(scores)
