"""Exactly-once delivery where a broker or the client library breaks its own rules."""

import sys

from tests.support.batches import BILLING
from tests.support.rig import wait_for

# The first transaction's offsets are committed and its output is aborted, and then the broker refuses the commit.
TEARING = """
from hdstream.cli import main
from hdstream.stream.kafka.transactions import TransactionalWriter
commit = TransactionalWriter.commit
def torn(self, consumer, offsets):
    TransactionalWriter.commit = commit
    consumer.commit(offsets=offsets, asynchronous=False)
    persist = self._persist
    def after_the_offsets(*arguments):
        persist(*arguments)
        del self._persist
        self._cluster.producer({}, {"transactional.id": self._id, "message.timeout.ms": 9000}).init_transactions(30)
    self._persist = after_the_offsets
    return commit(self, consumer, offsets)
TransactionalWriter.commit = torn
main()
"""
# The client starts each partition at its beginning, and at first the group's offsets cannot be had.
STARTING_OVER = """
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from hdstream.cli import main
from hdstream.stream.kafka.consumer import BatchConsumer
from hdstream.stream.kafka.continuity import Continuity
on_assign, look_up, false_starts, batches = BatchConsumer._on_assign, Continuity._look_up, Continuity.false_starts, []
def from_the_beginning(self, client, partitions):
    on_assign(self, client, partitions)
    client.incremental_assign([TopicPartition(each.topic, each.partition, OFFSET_BEGINNING) for each in partitions])
BatchConsumer._on_assign = from_the_beginning
Continuity.false_starts = lambda self, batch: batches.append(1) or false_starts(self, batch)
Continuity._look_up = lambda self, partitions: len(batches) > 2 and look_up(self, partitions)
main()
"""


def test_offsets_that_outlive_their_aborted_transaction_lose_no_record(make_router):
    router = make_router(guarantee="exactly-once")
    router.kafka.produce(router.input, [{"value": BILLING, "key": str(number)} for number in range(50)])
    worker = router.start(program=[sys.executable, "-c", TEARING])
    wait_for(lambda: "fenced" in worker.log)
    wait_for(lambda: len(router.kafka.read(*router.outputs())) >= 50, 30, "the records to be routed again")
    assert sorted(int(each.key()) for each in router.kafka.read(*router.outputs())) == list(range(50))


def test_a_client_that_starts_before_the_groups_offsets_routes_nothing_twice(make_router):
    router = make_router(guarantee="exactly-once")
    records = [{"value": BILLING, "key": str(number)} for number in range(100)]
    worker = router.start()
    router.route(records[:50])
    assert worker.stop() == 0
    worker = router.start(program=[sys.executable, "-c", STARTING_OVER])
    assert sorted(int(each.key()) for each in router.route(records[50:])) == list(range(100))
    assert "starts again at the group's offsets" in worker.log
