"""Undo, erase, push and rollback cost nothing that they were not meant to, and can be taken back."""

import json
import time

import pytest

from hdstream import Model
from tests.support.batches import BILLING, lessons
from tests.support.rig import HDSTREAM, wait_for

SECRET = "my card is 4111-secret and it was declined"


@pytest.fixture
def pull(cli, tmp_path):
    def pull(router):
        cli("model", "pull", router.path, "-o", tmp_path / "pulled.hds")
        return Model.load(tmp_path / "pulled.hds")

    return pull


def history(cli, router):
    return json.loads(cli("model", "history", router.path, "--json").stdout)


def stored(router):
    return b"".join(each.value() for each in router.kafka.read(router.topic("journal"), router.topic("snapshots")))


def test_no_range_of_time_picks_a_training_example(router, cli, tickets):
    worker = router.start()
    router.teach(lessons(tickets, 3))
    cli("feedback", "undo", router.path, "--since", "30000d")
    assert router.agreed_model(worker)["examples"] == 400


def test_a_flood_past_the_memory_cap_is_undone_without_harm(make_router, cli, tickets, tmp_path, pull):
    trained = Model(memory_bytes=250_000).fit(*tickets[:2])
    trained.save(tmp_path / "small.hds")
    router = make_router(model="small.hds")
    router.start()
    router.teach([lesson | {"label": "billing"} for lesson in lessons(tickets, 3000, by="macro")])
    assert pull(router).predict(tickets[2]).count("billing") > 100
    cli("feedback", "undo", router.path, "--by", "macro")
    assert pull(router).predict(tickets[2]) == trained.predict(tickets[2])


def test_a_push_from_an_old_export_keeps_lessons_renames_retirements_and_erasures(router, cli, tickets, tmp_path, pull):
    worker = router.start()
    router.teach([{"text": SECRET, "label": "billing"}, {"text": BILLING, "label": "returns", "by": "ann"}])
    cli("feedback", "erase", router.path, "--text", SECRET)
    cli("labels", "rename", router.path, "billing", "payments")
    cli("labels", "merge", router.path, "account", "technical")
    cli("labels", "retire", router.path, "spam")
    topics = [(row["label"], row["topic"]) for row in json.loads(cli("labels", "list", router.path, "--json").stdout)]
    Model(word_ngrams=[1]).fit([*tickets[0], SECRET], [*tickets[1], "billing"]).save(tmp_path / "retrained.hds")

    cli("model", "push", router.path, tmp_path / "retrained.hds")
    pushed = pull(router)
    assert pushed.checksum == router.agreed_model(worker)["checksum"]
    assert (pushed.settings.word_ngrams, pushed.remembers([SECRET, BILLING])) == ((1,), [False, True])
    assert [
        (row["label"], row["topic"]) for row in json.loads(cli("labels", "list", router.path, "--json").stdout)
    ] == topics
    receipts = router.teach([{"text": f"about {label}", "label": label} for label in ("billing", "account", "spam")])
    assert [each["label"] or each["reason"] for each in receipts] == ["payments", "technical", "retired-label"]
    assert "1 lesson undone" in cli("feedback", "undo", router.path, "--by", "ann").stdout

    before = router.agreed_model(worker)
    said = cli("model", "push", router.path, tmp_path / "retrained.hds", "--dry-run").stdout
    assert all(each in said for each in ("stays retired", "takes over 2 lessons", "1 text that had been erased"))
    assert router.agreed_model(worker)["checksum"] == before["checksum"]
    assert "drops 2 lessons" in cli("model", "push", router.path, tmp_path / "retrained.hds", "--replace").stdout
    assert (pull(router).labels, pull(router).remembers([SECRET])) == (sorted(set(tickets[1])), [False])


def test_an_erased_text_does_not_return_in_a_model_that_cleans_it_otherwise(router, cli, tickets, tmp_path, pull):
    router.start()
    router.teach([{"text": f"<p>{SECRET}</p>", "label": "billing"}])
    cli("feedback", "erase", router.path, "--text", f"<p>{SECRET}</p>")
    Model(strip_html=True).fit([*tickets[0], f"<p>{SECRET}</p>"], [*tickets[1], "billing"]).save(tmp_path / "html.hds")
    cli("model", "push", router.path, tmp_path / "html.hds")
    assert b"4111-secret" not in pull(router).to_bytes()


@pytest.mark.parametrize(
    ("live", "pushed"),
    [({}, {"fold": False, "redact": []}), ({"fold": False, "redact": []}, {"redact": ["email", "card"]})],
)
def test_an_erased_text_does_not_return_in_a_model_that_folds_or_redacts_otherwise(
    make_router, cli, tickets, tmp_path, pull, live, pushed
):
    text = "Zoë Quillfeather, zoe@example.org, paid with 4111 1111 1111 1111"
    for name, settings in {"live": live, "pushed": pushed}.items():
        Model(**settings).fit([*tickets[0], text], [*tickets[1], "billing"]).save(tmp_path / f"{name}.hds")
    router = make_router(model=str(tmp_path / "live.hds"))
    router.start()
    cli("feedback", "erase", router.path, "--text", text)
    for name in ("pushed", "live", "pushed"):
        cli("model", "push", router.path, tmp_path / f"{name}.hds")
        assert b"Quillfeather" not in pull(router).to_bytes()


def test_a_persons_examples_are_erased_by_what_they_contain_also_from_the_history(router, cli, pull):
    router.start()
    texts = ["ANN Müller wants a refund", "Call (020) 7946-0000", "I cannot pay, says Joann Muller", "From ann muller"]
    router.teach([{"text": text, "label": "billing", "by": str(by)} for by, text in enumerate(texts)])
    cli("feedback", "undo", router.path, "--by", "3")
    assert "no remembered text" in cli("feedback", "erase", router.path, "--containing", "Annabel", status=1).stderr
    assert "letter or a digit" in cli("feedback", "erase", router.path, "--containing", " ", status=1).stderr

    said = cli("feedback", "erase", router.path, "--containing", "Ann Muller", "--containing", "020 79460000").stdout
    assert "1 text that only earlier models held" in said
    cli("model", "rollback", router.path)
    assert pull(router).remembers(texts) == [False, False, True, False]
    stored = router.kafka.read(router.topic("journal"), router.topic("snapshots"))
    assert not any(b"7946" in each.value() or b"Ann Muller" in each.value() for each in stored)


def test_no_lesson_is_lost_to_a_push_under_steady_feedback(router, cli, tickets, model_file):
    worker, producer = router.start(), router.kafka.producer(**{"linger.ms": 0})
    pushing = router.adopt([*HDSTREAM, "model", "push", router.path, model_file], 0)
    sent = 0
    while pushing.process.poll() is None:
        producer.produce(router.topic("feedback"), json.dumps(lessons(tickets, 1, sent)[0]))
        sent += 1
        time.sleep(0.005)
    producer.flush()
    assert pushing.process.returncode == 0, pushing.log
    wait_for(lambda: len(router.receipts()) == sent)
    assert router.agreed_model(worker)["examples"] == 400 + sent


@pytest.mark.parametrize("change", ["push", "undo", "merge", "retire"])
def test_a_rollback_restores_the_model_and_keeps_the_lessons_taught_since(router, cli, tickets, tmp_path, pull, change):
    worker = router.start()
    router.teach(lessons(tickets, 20, by="ann"))
    before = pull(router)
    Model().fit(["hello there", "a parcel"], ["english", "shipping"]).save(tmp_path / "other.hds")
    group, command, *arguments = {
        "push": ["model", "push", tmp_path / "other.hds", "--replace"],
        "undo": ["feedback", "undo", "--by", "ann"],
        "merge": ["labels", "merge", "billing", "returns"],
        "retire": ["labels", "retire", "billing"],
    }[change]
    cli(group, command, router.path, *arguments)
    router.teach([{"text": "zebra crossing", "label": "shipping"}])
    (kept,) = history(cli, router)
    assert kept["change"].startswith(change)
    assert "these are kept" in cli("model", "rollback", router.path, 10**6, status=1).stderr

    assert "takes over 1 lesson" in cli("model", "rollback", router.path, kept["version"]).stdout
    after = pull(router)
    assert (after.labels, after.predict(tickets[2])) == (before.labels, before.predict(tickets[2]))
    assert router.agreed_model(worker)["examples"] == 421
    assert router.label_of("zebra crossing") == "shipping"
    assert len(history(cli, router)) == 2


def test_an_erase_reaches_a_text_that_only_the_history_holds(router, cli, pull):
    router.start()
    (taught,) = router.teach([{"text": SECRET, "label": "billing", "by": "ann"}])
    router.teach([{"text": "keep this", "label": "spam", "by": "ann"}])
    cli("feedback", "undo", router.path, "--by", "ann")
    assert b"4111-secret" in stored(router)
    assert (
        "1 text that only earlier models held"
        in cli("feedback", "erase", router.path, "--id", taught["feedback"]).stdout
    )
    assert b"4111-secret" not in stored(router)
    cli("model", "rollback", router.path)
    assert pull(router).remembers([SECRET, "keep this"]) == [False, True]


def test_the_history_outlives_trimming_and_goes_when_its_time_is_up(make_router, cli, tmp_path):
    router = make_router(feedback={"snapshot_seconds": 0.05})
    Model().fit(["pay the bill", "win a prize"], ["billing", "spam"]).save(tmp_path / "tiny.hds")
    router.configure(model="tiny.hds")
    router.start()
    cli("labels", "retire", router.path, "spam")
    topic = router.topic("snapshots")
    (first_end,) = router.kafka.ends([topic]).values()
    taught = 0
    while router.kafka.read(topic)[0].offset() < first_end:
        router.teach([{"text": f"invoice {taught}", "label": "billing"}])
        taught += 1
    router.configure(feedback={"history_days": 2 / 86_400})
    assert "New labels: 'spam'" in cli("model", "rollback", router.path).stdout
    wait_for(lambda: [each["change"] for each in history(cli, router)] == ["retirement of 'spam'"])


def test_an_erase_that_matches_nothing_fails_and_one_without_workers_trims_by_itself(router, cli):
    worker = router.start()
    router.teach([{"text": SECRET, "label": "billing"}])
    cli("feedback", "erase", router.path, "--text", "4111", status=1)
    assert worker.stop() == 0
    cli("feedback", "erase", router.path, "--text", SECRET)
    assert b"4111-secret" not in stored(router)


def test_a_rollback_of_a_merge_gives_later_lessons_to_the_label_that_they_named(router, cli, pull):
    router.start()
    cli("labels", "merge", router.path, "shipping", "technical")
    router.teach([{"text": "kiwi", "label": "shipping"}, {"text": "mango", "label": "technical"}])
    cli("labels", "rename", router.path, "technical", "support")
    assert "the merge of 'shipping' into 'technical'" in cli("model", "rollback", router.path).stdout
    assert pull(router).predict(["kiwi", "mango"]) == ["shipping", "support"]
