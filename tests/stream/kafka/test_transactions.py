"""Exactly-once delivery where the broker itself breaks a transaction in two."""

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


def test_offsets_that_outlive_their_aborted_transaction_lose_no_record(make_router):
    router = make_router(guarantee="exactly-once")
    router.kafka.produce(router.input, [{"value": BILLING, "key": str(number)} for number in range(50)])
    worker = router.start(program=[sys.executable, "-c", TEARING])
    wait_for(lambda: "fenced" in worker.log)
    wait_for(lambda: len(router.kafka.read(*router.outputs())) >= 50, 30, "the records to be routed again")
    assert sorted(int(each.key()) for each in router.kafka.read(*router.outputs())) == list(range(50))
