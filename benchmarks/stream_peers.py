"""The same job in other frameworks: JSON in, a label, the four headers, one topic a label, acks=all.

Usage: python -m benchmarks.stream_peers FRAMEWORK JOB_AS_JSON. Each takes batches wherever its framework lets it.
"""

import asyncio
import gc
import json
import sys

import msgspec

from benchmarks.peers import FastText, VowpalWabbit

PRODUCER = {"enable.idempotence": True, "acks": "all", "linger.ms": 50, "partitioner": "murmur2_random"}
CONSUMER = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}


class Body(msgspec.Struct):
    text: str


class Job:
    def __init__(self, name, brokers, input, classifier, model, labels):
        self.name, self.brokers, self.input = name, brokers, input
        self.topics = {label: f"{name}.route.{number}" for number, label in enumerate(labels)}
        self.model = VowpalWabbit(labels, f"-i {model} -t") if classifier == "vw" else FastText(0).load(model, labels)
        self._decode = msgspec.json.Decoder(Body).decode

    def route(self, values, places):
        """For each value and its (partition, offset), its topic and headers."""
        labels, confidences = self.model.classify([self._decode(value).text for value in values])
        return [
            (
                self.topics[label],
                [
                    ("hdstream.id", f"{self.input}:{partition}:{offset}".encode()),
                    ("hdstream.label", label.encode()),
                    ("hdstream.confidence", b"%.3f" % confidence[0]),
                    ("hdstream.version", b"0"),
                ],
            )
            for label, confidence, (partition, offset) in zip(labels, confidences, places, strict=True)
        ]


def copy(job):
    """No classifier: the least that confluent-kafka needs to move a record with headers to one of the topics."""
    from confluent_kafka import Consumer, Producer

    consumer = Consumer(
        {"bootstrap.servers": job.brokers, "group.id": job.name, "queued.min.messages": 30_000, **CONSUMER}
    )
    producer = Producer({"bootstrap.servers": job.brokers, "queue.buffering.max.messages": 0, **PRODUCER})
    consumer.subscribe([job.input])
    topics = list(job.topics.values())
    headers = [
        ("hdstream.id", b"in:0:123456"),
        ("hdstream.label", b"label"),
        ("hdstream.confidence", b"1.000"),
        ("hdstream.version", b"0"),
    ]
    while True:
        for at, message in enumerate(consumer.consume(5000, 0.1)):
            producer.produce(topics[at % len(topics)], message.value(), message.key(), headers=headers)
        producer.poll(0)


def bytewax(job):
    from bytewax import operators
    from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
    from bytewax.dataflow import Dataflow
    from bytewax.run import cli_main

    def route(messages):
        routes = job.route([each.value for each in messages], [(each.partition, each.offset) for each in messages])
        pairs = zip(messages, routes, strict=True)
        return [KafkaSinkMessage(each.key, each.value, topic, headers) for each, (topic, headers) in pairs]

    flow = Dataflow("route")
    source = KafkaSource([job.brokers], [job.input], batch_size=5000, add_config={"fetch.queue.backoff.ms": 10})
    routed = operators.flat_map_batch("route", operators.input("in", flow, source), route)
    operators.output("out", routed, KafkaSink([job.brokers], None, add_config=PRODUCER))
    cli_main(flow)


def quix(job):
    from quixstreams import Application
    from quixstreams.sinks import BatchingSink

    app = Application(
        job.brokers,
        consumer_group=job.name,
        auto_offset_reset="earliest",
        commit_every=5000,
        loglevel="ERROR",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
        producer_extra_config=PRODUCER,
    )
    producer = app.get_producer()

    class Route(BatchingSink):
        def write(self, batch):
            items = list(batch)
            routes = job.route([each.value for each in items], [(batch.partition, each.offset) for each in items])
            for each, (topic, headers) in zip(items, routes, strict=True):
                producer.produce(topic, each.value, each.key, headers, poll_timeout=0)
            producer.flush()

    app.dataframe(app.topic(job.input, value_deserializer="bytes")).sink(Route())
    app.run()


def faststream(job):
    from faststream import AckPolicy, FastStream
    from faststream.confluent import KafkaBroker, KafkaMessage

    broker = KafkaBroker(
        job.brokers, logger=None, config=PRODUCER | CONSUMER, acks="all", enable_idempotence=True, linger_ms=50
    )

    async def unparsed(message):
        return None

    @broker.subscriber(
        job.input,
        group_id=job.name,
        batch=True,
        max_records=5000,
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.ACK,
        decoder=unparsed,
        no_reply=True,
    )
    async def route(_, message: KafkaMessage):
        records = message.raw_message
        routes = job.route([each.value() for each in records], [(each.partition(), each.offset()) for each in records])
        await asyncio.gather(
            *[
                await broker.publish(
                    each.value(),
                    topic,
                    key=each.key(),
                    headers={name: value.decode() for name, value in headers},
                    no_confirm=True,
                )
                for each, (topic, headers) in zip(records, routes, strict=True)
            ]
        )

    asyncio.run(FastStream(broker, logger=None).run())


def faust(job):
    import faust

    app = faust.App(
        job.name,
        broker=f"kafka://{job.brokers}",
        value_serializer="raw",
        key_serializer="raw",
        web_enabled=False,
        producer_acks=-1,
        producer_linger=0.05,
    )
    topics = {topic: app.topic(topic) for topic in job.topics.values()}

    @app.agent(app.topic(job.input))
    async def route(stream):
        async for event in stream.events():
            ((topic, headers),) = job.route([event.value], [(event.message.partition, event.message.offset)])
            await topics[topic].send(key=event.key, value=event.value, headers=headers)

    sys.argv = ["faust", "worker", "-l", "error"]
    app.main()


if __name__ == "__main__":
    chosen, settings = globals()[sys.argv[1]], Job(**json.loads(sys.argv[2]))
    gc.freeze()  # as `hdstream run` does
    gc.set_threshold(200_000, 20, 100)
    chosen(settings)
