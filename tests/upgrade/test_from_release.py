"""What the real release 0.1.0 stores, in files and in real Kafka, is taken over whole by today's code."""

import json
import pickle
import sys
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from hdstream import Model
from tests.support.rig import stamp, wait_for

pytestmark = pytest.mark.xdist_group("release")  # installing and compiling the release once is enough

BILLING = "I was charged twice on my credit card, please send a corrected invoice"
STORING = """
import json, pickle, sys
from pathlib import Path
import hdstream
folder = Path(sys.argv[1])
texts, labels, questions = json.loads((folder / "data.json").read_text())
plain = hdstream.Model().fit(texts, labels)
plain.save(folder / "plain.hds")
plain.save(folder / "without-texts.hds", with_texts=False)
embedded = hdstream.Model(embedder="sentence-transformers/all-MiniLM-L6-v2").fit(texts[:120], labels[:120])
embedded.save(folder / "embedder.hds")
(folder / "estimator.pickle").write_bytes(pickle.dumps(hdstream.HdstreamClassifier().fit(texts, labels)))
models = {"plain": plain, "without-texts": plain, "embedder": embedded}
decided = {name: model.classify(questions) for name, model in models.items()}
print(json.dumps({name: [each.labels, each.confidences, each.reasons] for name, each in decided.items()}))
"""
# It stands for a later learning rule: this worker's replay of the old entries gives other bits than any other's.
LEARNING_OTHERWISE = """
import random
from hdstream.cli import main
from hdstream.stream.journal.state_machine import StateMachine
apply = StateMachine.apply
def otherwise(self, run):
    results = apply(self, run)
    if self.ledger.journal_version == 1:
        with self.model.changing() as state:
            state.stages[0].prototypes.cells.weights[1] *= 1 + random.random() / 1000
    return results
StateMachine.apply = otherwise
main()
"""


@pytest.fixture(scope="module")
def stored(release, tickets, tmp_path_factory):
    """The folder of the release's model files, and what the release decided with each."""
    folder = tmp_path_factory.mktemp("stored")
    (folder / "data.json").write_text(json.dumps(tickets[:3]))
    return SimpleNamespace(folder=folder, decided=json.loads(release.execute(STORING, folder)))


def lesson(tickets, number, **more):
    return {"text": f"{tickets[0][number % 400]} case {number}", "label": tickets[1][number % 400], **more}


class Traffic(threading.Thread):
    """Numbered records and distinct lessons, until it is told to finish."""

    def __init__(self, router, tickets):
        super().__init__(daemon=True)
        self.router, self.tickets, self.finishing = router, tickets, threading.Event()
        self.records = self.lessons = 0
        self.producer = router.kafka.producer()
        self.start()

    def run(self):
        while not self.finishing.wait(0.02):
            for _ in range(5):
                self.producer.produce(self.router.input, self.tickets[2][self.records % 200], b"%d" % self.records)
                self.records += 1
            self.producer.produce(self.router.topic("feedback"), json.dumps(lesson(self.tickets, self.lessons)))
            self.lessons += 1
            self.producer.poll(0)

    def finish(self):
        self.finishing.set()
        self.join()
        assert self.producer.flush(60) == 0


@pytest.mark.parametrize("name", ["plain", "without-texts", "embedder"])
def test_a_released_model_file_decides_as_it_did(stored, tickets, name):
    decisions, (labels, confidences, reasons) = (
        Model.load(stored.folder / f"{name}.hds").classify(tickets[2]),
        stored.decided[name],
    )
    assert (decisions.labels, decisions.reasons) == (labels, reasons)
    assert decisions.confidences == pytest.approx(confidences, abs=1e-6)


def test_a_released_estimator_unpickles(stored, tickets):
    estimator = pickle.loads((stored.folder / "estimator.pickle").read_bytes())
    assert estimator.predict(tickets[2]).tolist() == stored.decided["plain"][0]
    assert estimator.fit(*tickets[:2]).predict(tickets[2]).tolist() == stored.decided["plain"][0]


@pytest.mark.parametrize("name", ["plain", "embedder"])
def test_a_released_model_file_is_retrained(stored, tickets, cli, tmp_path, name):
    cli("train", stored.folder / f"{name}.hds", "-o", tmp_path / "new.hds")
    old, new = Model.load(stored.folder / f"{name}.hds"), Model.load(tmp_path / "new.hds")
    assert (new.summary().examples, new.settings.embedder) == (old.summary().examples, old.settings.embedder)
    assert sum(map(str.__eq__, new.predict(tickets[2]), stored.decided[name][0])) >= 195


@pytest.mark.parametrize("guarantee", ["at-least-once", "exactly-once"])
def test_two_workers_are_replaced_one_at_a_time_under_traffic(release, stored, make_router, tickets, cli, guarantee):
    router = make_router(
        model=str(stored.folder / "plain.hds"),
        guarantee=guarantee,
        partitions=4,
        kafka={"partitions": 2},
        feedback={"snapshot_seconds": 2},
    )
    old = [router.start(program=release.program), router.start(program=release.program)]
    (mistake,) = router.teach([{"text": BILLING, "label": "spam", "by": "ann"}])
    release.run("labels", "add", router.path, "gifts")
    traffic = Traffic(router, tickets)
    wait_for(lambda: router.kafka.read(router.topic("journal"))[0].offset() > mistake["version"], what="a trim")
    wait_for(lambda: all(worker.metric("hdstream_consumed_records_total") for worker in old), what="both to route")
    release.run("labels", "rename", router.path, "gifts", "presents")

    new = [router.start()]
    assert "Migrating" in new[0].log
    wait_for(lambda: all("upgrade hdstream" in worker.get("/readyz")[1] for worker in old), what="learning to halt")
    routed = [worker.metric("hdstream_consumed_records_total") for worker in old]
    wait_for(
        lambda: all(each.metric("hdstream_consumed_records_total") > n for each, n in zip(old, routed, strict=True))
    )
    wait_for(lambda: new[0].metric("hdstream_feedback_total", outcome="applied"), what="the new worker to learn")
    assert old[0].stop() == 0
    new.append(router.start())
    assert old[1].stop() == 0
    wait_for(lambda: all(worker.metric("hdstream_consumed_records_total") for worker in new), what="both to route")
    traffic.finish()

    router.drain()
    wait_for(lambda: router.kafka.lag(router.topic("feedback"), router.topic("feedback")) == 0)
    output = router.kafka.read(*router.outputs())
    assert Counter(int(each.key()) for each in output) == Counter(range(traffic.records))
    labels, confidences, _ = stored.decided["plain"]
    sure = [each for each in output if confidences[int(each.key()) % 200] > 0.95]  # lessons may tip the others
    assert len(sure) > traffic.records / 2
    assert [stamp(each)["label"] for each in sure] == [labels[int(each.key()) % 200] for each in sure]
    assert router.agreed_model(*new)["examples"] == 400 + 1 + traffic.lessons
    assert len({each["feedback"] for each in router.receipts() if each["outcome"] != "rejected"}) == 1 + traffic.lessons
    assert [worker.metric("hdstream_model_divergences_total") for worker in new] == [0, 0]
    listed = [row["label"] for row in json.loads(cli("labels", "list", router.path, "--json").stdout)]
    assert listed == [*sorted(set(tickets[1])), "presents"]

    assert router.label_of(BILLING) == "spam"
    assert "1 lesson undone" in cli("feedback", "undo", router.path, "--id", mistake["feedback"]).stdout
    assert router.agreed_model(*new)["examples"] == 400 + traffic.lessons
    assert router.label_of(BILLING) == "billing"


def test_new_workers_that_replay_the_old_journal_differently_still_agree(release, stored, make_router, tickets):
    router = make_router(model=str(stored.folder / "plain.hds"))
    old = router.start(program=release.program)
    router.teach([lesson(tickets, number) for number in range(50)])
    assert old.stop() == 0

    program = [sys.executable, "-c", LEARNING_OTHERWISE]
    racing = [router.launch(program), router.launch(program)]
    assert router.agreed_model(*(worker.ready() for worker in racing))["examples"] == 450
    router.teach([lesson(tickets, number) for number in range(50, 60)])
    workers = [*racing, router.start(program=program)]  # the last meets the migration in the journal
    assert router.agreed_model(*workers)["examples"] == 460
    assert [worker.metric("hdstream_model_divergences_total") for worker in workers] == [0, 0, 0]


def test_a_router_with_an_embedder_is_taken_over_with_its_snapshot_and_tail(release, stored, make_router, tickets, cli):
    router = make_router(model=str(stored.folder / "embedder.hds"), feedback={"snapshot_seconds": 0.2})
    old = router.start(program=release.program)
    router.teach([lesson(tickets, number, by="ann") for number in range(10)])
    wait_for(lambda: "Saved a snapshot" in old.log)
    assert old.stop() == 0
    router.configure(feedback={"snapshot_seconds": 300})
    old = router.start(program=release.program)
    router.teach([lesson(tickets, number, by="bob") for number in range(10, 20)])
    examples = old.model()["examples"]
    assert old.stop() == 0

    new = router.start()
    assert new.model()["examples"] == examples
    assert router.label_of("The courier never showed up") == "shipping"
    assert "10 lessons undone" in cli("feedback", "undo", router.path, "--by", "bob").stdout
    assert router.agreed_model(new)["examples"] == examples - 10


def test_a_command_reads_an_old_router_and_migrates_it_only_once_its_workers_are_gone(
    release, stored, make_router, tickets, cli
):
    router = make_router(model=str(stored.folder / "plain.hds"))
    old = router.start(program=release.program)
    router.teach([lesson(tickets, 0, by="ann")])
    assert json.loads(cli("model", "status", router.path, "--json").stdout)["examples"] == 401
    assert "Applied" in cli("feedback", "send", router.path, "--text", BILLING, "--label", "spam").stdout
    assert "upgrade the workers first" in cli("feedback", "undo", router.path, "--by", "ann", status=1).stderr
    assert old.get("/readyz")[0] == 200

    assert old.stop() == 0
    assert "1 lesson undone" in cli("feedback", "undo", router.path, "--by", "ann").stdout
    new = router.start()
    assert "Migrating" not in new.log
    assert new.model()["examples"] == 401
