"""hdstream evaluate"""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hdstream.cli import printable
from hdstream.cli.data import column_options, columns_as_trained, load_examples, stream_examples
from hdstream.cli.model_options import model_options
from hdstream.cli.options import FILE, device_option
from hdstream.cli.terminal import json_option, plural, print_json, print_table
from hdstream.evaluation.extras import require
from hdstream.evaluation.outputs import check_output, write_output
from hdstream.formats.files.reader import Columns

if TYPE_CHECKING:
    from hdstream.evaluation.scores import Scores
    from hdstream.model.api import Model
    from hdstream.model.backends.device import DeviceName

SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)

seed_option = click.option("--seed", type=int, default=0, show_default=True, help="Chooses the split.")

_MISTAKES_REPORTED = 20


@click.command()
@click.argument("paths", metavar="[MODEL] DATA...", type=FILE, nargs=-1, required=True)
@click.option("--holdout", type=SHARE, metavar="SHARE", help="Test on this share of DATA, and train on the rest.")
@click.option("--folds", type=click.IntRange(2), metavar="K", help="Cross-validate in K stratified folds.")
@click.option("--stream", is_flag=True, help="Predict each row and then learn it, in file order.")
@click.option("--batch-size", type=click.IntRange(1), help="With --stream, learn after this many rows.  [1]")
@seed_option
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Route from this confidence up.  [0.6]")
@click.option("--target-precision", type=click.FloatRange(0, 1), help="Abstain enough to be right this often.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Also write a page of tables, charts and mistakes.")
@json_option
@column_options
@model_options
@device_option
def evaluate(
    paths: tuple[Path, ...],
    holdout: float | None,
    folds: int | None,
    stream: bool,
    batch_size: int | None,
    seed: int,
    min_confidence: float | None,
    target_precision: float | None,
    report: Path | None,
    as_json: bool,
    columns: Columns,
    settings: dict[str, Any],
    device: "DeviceName",
) -> None:
    """Score MODEL on labelled files, or score a choice of settings with --holdout, --folds or --stream.

    With those, MODEL is optional: --holdout and --folds take its settings, and --stream starts from it.
    """
    from hdstream.evaluation import protocols, splits
    from hdstream.evaluation.scores import score
    from hdstream.evaluation.tally import Tally
    from hdstream.model.inference.decisions import Thresholds

    if sum(map(bool, (holdout, folds, stream))) > 1:
        raise click.UsageError("give only one of --holdout, --folds and --stream")
    if batch_size and not stream:
        raise click.UsageError("--batch-size goes with --stream")
    refits = bool(holdout or folds)
    model_path, data = _separate(paths, model_optional=refits or stream)
    if report:
        require("matplotlib", "the report")
        check_output(report, paths)
    tally = Tally(Thresholds(min_confidence, target_precision), _MISTAKES_REPORTED if report else 0)
    model = _open_model(model_path, settings, device, refits)
    columns = columns_as_trained(model.settings.text_fields, data, columns)
    if stream:
        method = "each predicted and then learned"
        part_ends = protocols.predict_then_learn(
            model, stream_examples(data, columns, model.labels), tally, batch_size or 1
        )
    elif folds:
        method = f"in {folds} folds"
        examples = splits.Examples(*load_examples(data, columns))
        part_ends = protocols.fit_and_score(model, splits.k_fold(examples, folds, model.settings, seed), tally)
    elif holdout:
        method = "held out of training"
        examples = splits.Examples(*load_examples(data, columns))
        part_ends = protocols.fit_and_score(model, [splits.hold_out(examples, holdout, model.settings, seed)], tally)
    else:
        method = f"against {paths[0].name}"
        part_ends = protocols.score_as_it_is(model, stream_examples(data, columns, model.labels), tally)
    scores = score(tally, part_ends)
    title = f"{plural(scores.rows, 'text')} of {', '.join(path.name for path in data)}, {method}"
    if report:  # first, so that a closed pipe does not lose it
        from hdstream.evaluation.report.page import render

        write_output(report, render(title, scores, tally, model, part_ends[-2] if folds else 0), private=True)
        click.echo(f"Wrote {printable(str(report))}.", err=True)
    print_json(asdict(scores)) if as_json else _print_scores(title, scores)
    for warning in scores.warnings:
        warnings.warn(warning, stacklevel=1)


def _separate(paths: tuple[Path, ...], model_optional: bool) -> tuple[Path | None, tuple[Path, ...]]:
    from hdstream.model.serialization import is_model_file

    if model_optional and not is_model_file(paths[0]):
        return None, paths
    if len(paths) == 1:
        raise click.UsageError("give MODEL and DATA, or DATA with --holdout, --folds or --stream")
    return paths[0], paths[1:]


def _open_model(path: Path | None, settings: dict[str, Any], device: "DeviceName", refits: bool) -> "Model":
    from msgspec.structs import asdict as fields

    from hdstream.model.api import Model

    if path is None:
        return Model(device=device, **settings)
    if not refits and (unusable := sorted(settings.keys() - {"embedder"})):
        raise click.UsageError(f"a trained model's {unusable[0]} cannot change; leave it out, or use --folds")
    model = Model.load(path, device=device, embedder=settings.get("embedder"))
    return Model(device=device, **fields(model.settings) | settings) if refits else model


def _print_scores(title: str, scores: "Scores") -> None:
    from hdstream.evaluation import tables

    for make in (tables.by_label, tables.confusions, tables.calibration, tables.routing):
        if (table := make(scores)).rows:
            print_table(*table)
            click.echo()
    # The summary comes last, so that it stays on the screen however many labels there are.
    click.echo(printable(title))
    print_table(*tables.overall(scores))
    if len(scores.accuracy_by_part) > 1:
        click.echo(tables.by_part(scores))
