"""The long fault run, on three real brokers. `--logs FOLDER` keeps the workers' logs and the brokers' data."""

import time
from pathlib import Path

from benchmarks.bench import model_file, scratch
from benchmarks.common import load, row, run
from tests.support.clusters import ThreeNodes
from tests.support.faults import CLUSTER_FAULTS, COMMITTING_EARLY, FaultRun
from tests.support.rig import HDSTREAM, Router

SESSION_SECONDS = 10  # a worker's default


def _run(arguments, guarantee, program=HDSTREAM):
    folder, started = Path(arguments.logs or scratch()), time.monotonic()
    kafka = ThreeNodes(folder / f"cluster-{started}", "auto.create.topics.enable=false")
    router = Router(kafka, folder, 4, model=str(model_file(arguments.data, "banking77")), guarantee=guarantee)
    faults = FaultRun(router, *load(arguments.data, "banking77", "test"), arguments.seed, program, SESSION_SECONDS)
    try:
        chosen = faults.choose(arguments.faults, arguments.kinds.split(","))
        found = faults.run(arguments.records, chosen, lambda *cells: row(time.strftime("%X"), *cells))
    finally:
        router.close()
        kafka.stop()
    for name, count in {"records": faults.records, "lessons": faults.lessons, "faults": len(chosen), **found}.items():
        row(name, count)
    row("fault", "times", "longest pause, s")
    for fault, seconds in sorted(faults.resume_seconds.items()):
        row(fault, len(seconds), max(seconds))
    row("seconds", time.monotonic() - started)


def at_least_once(arguments):
    _run(arguments, "at-least-once")


def exactly_once(arguments):
    _run(arguments, "exactly-once")


def committing_early(arguments):
    """A deliberately faulty worker, to show that the run can fail."""
    _run(arguments, "at-least-once", COMMITTING_EARLY)


if __name__ == "__main__":
    options = {"records": 1_000_000, "faults": 100, "seed": 1, "kinds": ",".join(CLUSTER_FAULTS), "logs": ""}
    run(__doc__, [at_least_once, exactly_once, committing_early], **options)
