"""Routers on clusters other than one current, unrestricted broker."""

import json
import signal
import time
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from hdstream.stream.config import Config
from hdstream.stream.kafka.cluster import Cluster
from tests.support.batches import BILLING, lessons
from tests.support.clusters import OldestKafka, ThreeNodes, limited_kafka
from tests.support.rig import wait_for


@pytest.fixture(scope="module")
def oldest(start_kafka):
    broker = start_kafka(kind=OldestKafka)
    yield broker
    broker.stop()


@pytest.fixture(scope="module")
def limited(kafka, start_kafka):
    broker = start_kafka(kind=limited_kafka)
    yield broker
    broker.stop()


def test_learning_outlasts_the_journals_leader_and_a_stall_is_explained(make_router, start_kafka, tickets):
    cluster = start_kafka(kind=ThreeNodes)
    router = make_router(cluster, web={"stall_seconds": 8})
    worker, journal = router.start(), router.topic("journal")
    router.teach(lessons(tickets, 1))
    feedback = router.topic("feedback")
    wait_for(lambda: cluster.lag(feedback, feedback) == 0)  # or that lesson could come again, with a receipt of its own
    leader = cluster.leader(journal)
    cluster.stop(leader)
    wait_for(lambda: cluster.leader(journal) not in (leader, -1), what="an election")
    assert router.teach(lessons(tickets, 1, 1), seconds=15)[0]["outcome"] == "applied"
    wait_for(lambda: worker.get("/healthz")[0] == 200, 15)

    cluster.alter([router.topic("route.billing")], min_insync_replicas=3)
    cluster.produce(router.input, [BILLING])
    wait_for(lambda: "has not acknowledged a write" in worker.get("/healthz")[1], 40)
    assert "has not acknowledged a write" in worker.log
    assert worker.metric("hdstream_retries_total", work="routing") > 0
    cluster.alter([router.topic("route.billing")], min_insync_replicas=2)
    assert len(router.route([])) == 1
    wait_for(lambda: worker.get("/healthz")[0] == 200, 15)
    router.close()
    cluster.stop()


def test_a_trim_that_the_broker_cannot_finish_does_not_hold_up_other_requests(make_router, start_kafka):
    kafka = start_kafka("broker.session.timeout.ms=90000", "replica.lag.time.max.ms=90000", kind=ThreeNodes)
    router = make_router(kafka, partitions=1)
    kafka.produce(router.input, [BILLING])
    with closing(Cluster(Config.load(router.path))) as cluster:
        leader = cluster.leaders(router.input)[0]
        kafka.nodes[leader % 3 + 1].send_signal(signal.SIGSTOP)
        time.sleep(1)
        with pytest.raises(KafkaException, match="REQUEST_TIMED_OUT"):  # an answer, which frees the connection
            cluster.trim(router.input, 1)
    kafka.stop()


@pytest.mark.xdist_group("oldest")
def test_without_topic_ids_a_second_or_recreated_feedback_topic_is_learned(make_router, oldest, tickets):
    router = make_router(oldest)
    first, second = router.topic("feedback"), router.topic("more")
    router.configure(feedback={"topics": [first, second]})
    worker = router.start()
    router.teach(lessons(tickets, 5))
    oldest.produce(second, map(json.dumps, lessons(tickets, 5, 5)))
    wait_for(lambda: len(router.receipts()) == 10)
    wait_for(lambda: oldest.lag(first, first) == oldest.lag(first, second) == 0)
    assert worker.stop() == 0
    oldest.delete(first)
    wait_for(lambda: not oldest.admin.create_topics([NewTopic(first, 1)])[first].exception())
    oldest.produce(first, map(json.dumps, lessons(tickets, 8, 10)))
    worker = router.start()
    wait_for(lambda: len(router.receipts()) == 18)
    assert {each["outcome"] for each in router.receipts()} == {"applied"}

    assert worker.stop() == 0
    oldest.admin.delete_consumer_groups([first])[first].result()  # so all feedback is read again
    router.start()
    wait_for(lambda: len(router.receipts()) == 31)
    assert Counter(each["outcome"] for each in router.receipts()) == {"applied": 18, "redelivered": 13}


@pytest.mark.xdist_group("oldest")
def test_the_oldest_broker_routes_exactly_once_and_erases(make_router, oldest, cli):
    router = make_router(oldest, guarantee="exactly-once")
    router.start()
    assert len(router.route([BILLING] * 100)) == 100
    router.teach([{"text": "a secret", "label": "spam"}])
    assert "are trimmed" in cli("feedback", "erase", router.path, "--text", "a secret").stdout
    assert "IDEMPOTENT_WRITE" in cli("check", router.path).stdout


@pytest.mark.xdist_group("limited")
def test_a_router_starts_where_a_policy_forbids_some_topic_settings(make_router, limited, cli):
    router = make_router(limited)
    cli("check", router.path)
    router.start()
    assert router.label_of(BILLING) == "billing"
    settings = limited.settings(router.topic("journal"))
    assert (settings["retention.ms"], settings["message.timestamp.type"]) == ("-1", "LogAppendTime")


@pytest.mark.xdist_group("limited")
def test_where_records_cannot_be_deleted_an_erase_fails_and_a_metric_shows_it(make_router, limited, cli):
    router = make_router(limited)
    rules = [(AclOperation.ALL, AclPermissionType.ALLOW), (AclOperation.DELETE, AclPermissionType.DENY)]
    whose = ResourceType.TOPIC, router.name, ResourcePatternType.PREFIXED, "User:*", "*"
    for creating in limited.admin.create_acls([AclBinding(*whose, *rule) for rule in rules]).values():
        creating.result()
    limited.create(router.topic("journal"), router.topic("snapshots"), retention_ms=-1)
    worker = router.start()
    router.teach([{"text": "a secret", "label": "spam"}])
    said = cli("feedback", "erase", router.path, "--text", "a secret", status=1).stderr
    assert "Kafka still holds it" in said
    assert "DeleteRecords" in said
    assert worker.metric("hdstream_stall_seconds", work="trim") > 0
    assert worker.get("/readyz")[0] == 200
