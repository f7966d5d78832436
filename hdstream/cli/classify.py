"""hdstream classify"""

import json
import sys
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from hdstream.cli.data import column_options, columns_as_trained
from hdstream.cli.options import FILE, device_option, embedder_copy_option
from hdstream.cli.terminal import progress
from hdstream.formats.files.plain_lines import read_line_file, read_lines
from hdstream.formats.files.reader import Columns, is_data_file, read_texts

if TYPE_CHECKING:
    from hdstream.model.backends.device import DeviceName
    from hdstream.model.inference.decisions import Decisions

_THOUSANDTHS = [b"%.3f" % (thousandths / 1000) for thousandths in range(1001)]
_ROWS_PER_BATCH = 8192


@click.command()
@click.argument("model_path", metavar="MODEL", type=FILE)
@click.argument("file", type=FILE, default="-")
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Abstain below this.  [default: 0.6]")
@click.option("--target-precision", type=click.FloatRange(0, 1), help="Abstain enough to be right this often.")
@column_options
@device_option
@embedder_copy_option
def classify(
    model_path: Path,
    file: Path,
    min_confidence: float | None,
    target_precision: float | None,
    columns: Columns,
    device: "DeviceName",
    embedder: str | None,
) -> None:
    """Label each line of FILE or standard input, or each row of a data file. Writes JSON Lines."""
    from hdstream.model.api import Model
    from hdstream.model.inference.decisions import Thresholds

    thresholds = Thresholds(min_confidence, target_precision)
    model = Model.load(model_path, device=device, embedder=embedder)
    for texts in _batches(file, columns_as_trained(model.settings.text_fields, [file], columns)):
        sys.stdout.buffer.write(_as_json_lines(model.classify(texts, thresholds)))
        sys.stdout.buffer.flush()


def _batches(file: Path, columns: Columns) -> Iterator[list[str]]:
    if str(file) == "-":
        yield from read_lines(cast(BufferedIOBase, sys.stdin.buffer), "standard input")
        return
    with progress(f"Classifying {file.name}", wanted=not sys.stdout.isatty()) as report:
        if is_data_file(file):
            rows = read_texts(file, columns, lambda done: report(done, file.stat().st_size))
            while texts := list(islice(rows, _ROWS_PER_BATCH)):
                yield texts
        else:
            yield from read_line_file(file, lambda done: report(done, file.stat().st_size))


def _as_json_lines(decisions: "Decisions") -> bytes:
    """Joins ready-made pieces, which is several times as fast as encoding each line."""
    from hdstream.model.inference.decisions import REASONS

    labels = [b'{"label": %s, "confidence": ' % json.dumps(name).encode() for name in decisions.classes.names_or_none]
    reasons = [b', "reason": %s}\n' % json.dumps(reason).encode() for reason in REASONS]
    pieces = [b""] * (3 * len(decisions))
    pieces[0::3] = map(labels.__getitem__, decisions.class_ids.tolist())
    pieces[1::3] = map(_THOUSANDTHS.__getitem__, decisions.thousandths().tolist())
    pieces[2::3] = map(reasons.__getitem__, decisions.reason_codes.tolist())
    return b"".join(pieces)
