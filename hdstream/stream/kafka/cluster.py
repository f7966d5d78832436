"""Makes Kafka clients with the settings that the guarantees rest on, and does the administration a router needs."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    Consumer,
    ConsumerGroupState,
    KafkaError,
    KafkaException,
    Producer,
    ThrottleEvent,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from hdstream.errors import ClusterError, ConfigError
from hdstream.stream.config import Config
from hdstream.stream.kafka import client_tuning
from hdstream.stream.kafka.pacing import Throttle
from hdstream.stream.security import client_settings, resolve, without_secrets

TIMEOUT_SECONDS = 15.0
NO_TOPIC_ID = "A" * 22  # what a broker that has no topic ids gives for each topic

_ATTEMPT_SECONDS = 3.0
# While a broker waits for its followers to trim, it answers nothing else on that connection. Its default is a minute.
_TRIM_SECONDS = 5.0
_BROKER_DEFAULT = -1
_LEADER_FAULTS = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._DESTROY_BROKER,
    KafkaError._ALL_BROKERS_DOWN,
)

_Answer = TypeVar("_Answer")

log = logging.getLogger(__name__)


class TopicSpec(NamedTuple):
    """A topic, and what it is to be created with."""

    name: str
    settings: Mapping[str, str]
    partitions: int | None = None
    # Further settings, each with its values from the best on. One is left out if the broker refuses all its values.
    wishes: Mapping[str, Sequence[str]] = {}

    @property
    def all_settings(self) -> dict[str, str]:
        return {**self.settings, **{name: values[0] for name, values in self.wishes.items()}}

    def describe(self) -> str:
        needs = [f"{self.partitions} partition"] if self.partitions else []
        return ", ".join([*needs, *map("=".join, self.all_settings.items())])


def describe(error: Exception | KafkaError) -> str:
    cause = error.args[0] if isinstance(error, KafkaException) else error
    return cause.str() if isinstance(cause, KafkaError) else str(cause)


def _operations(answers: Mapping[str, Any]) -> dict[str, set[str] | None]:
    operations: dict[str, set[str] | None] = {}
    for name, future in answers.items():
        if error := future.exception():
            denied = error.args[0].code() in (
                KafkaError.TOPIC_AUTHORIZATION_FAILED,
                KafkaError.GROUP_AUTHORIZATION_FAILED,
            )
            operations[name] = set() if denied else None
        else:
            granted = future.result().authorized_operations
            operations[name] = None if granted is None else {each.name for each in granted}
    return operations


class Cluster:
    """One Kafka cluster, as a router's config reaches it.

    Any thread may call any method, until one calls `close`. librdkafka guards the two clients that are shared here.
    A client that `member`, `reader` or `producer` returns belongs to the caller, who closes it.
    """

    keeps_snapshots = True

    def __init__(self, config: Config) -> None:
        self.brokers = ",".join(map(resolve, config.kafka.broker_list)) or "localhost:9092"
        self._config = config
        self._overrides = client_settings(config.kafka)
        self.protocol = self._overrides["security.protocol"]
        client_tuning.check(self._overrides)
        self._last_error, self._last_logged = "", 0.0
        self._connected = False
        self.throttle = Throttle()
        self._admin = self._client(AdminClient, client_tuning.for_client(self._overrides, {}))
        self._prober = self.reader()

    def connect(self) -> None:
        """Returns once a broker has answered, or raises `ClusterError` with what to check."""
        try:
            self._admin.list_topics(timeout=TIMEOUT_SECONDS)
        except KafkaException as error:
            self._admin.poll(0)
            advice = f"check that it runs, and the settings in [kafka] ({self.protocol} was tried)"
            if "SSL" in self.protocol:
                advice += "; if it asks for a client certificate, set certificate_file and key_file"
            cause = self._last_error or describe(error)
            raise ClusterError(f"cannot reach Kafka at {self.brokers} ({cause}); {advice}") from None
        self._connected = True

    def close(self) -> None:
        self._connected = False
        self._prober.close()
        del self._admin  # an admin client ends its threads when nothing refers to it

    def serve_events(self) -> None:
        """Keeps the idle clients' reports of a lost broker from piling up."""
        self._admin.poll(0)
        self._prober.poll(0)

    def member(self, group: str) -> Consumer:
        """Returns a consumer in a group, which commits only when it is told to."""
        return self._consumer({}, {"group.id": group, "auto.offset.reset": "earliest"})

    def reader(self, **tuning: Any) -> Consumer:
        """Returns a consumer that joins no group, and reports a missing offset instead of skipping on."""
        return self._consumer(tuning, {"group.id": self._config.names().reader_group, "auto.offset.reset": "error"})

    def producer(self, tuning: Mapping[str, Any], rules: Mapping[str, Any]) -> Producer:
        """Returns an idempotent producer. The user's settings override `tuning`, but not `rules`."""
        settings = client_tuning.for_producer(self._overrides, tuning, rules)
        producer: Producer = self._client(Producer, settings | {"throttle_cb": self._on_throttle})
        return producer

    def leaders(self, topic: str) -> dict[int, int]:
        """Returns each partition's leader, which is negative where no broker serves it. A missing topic has none."""
        partitions = self._admin.list_topics(topic, timeout=_ATTEMPT_SECONDS).topics[topic].partitions
        return {number: partition.leader for number, partition in partitions.items()}

    def partition_counts(self) -> dict[str, int]:
        topics = self._admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def create_missing(self, specs: Iterable[TopicSpec], only_ask: bool = False) -> dict[str, str]:
        """Creates the topics that are missing, unless `only_ask`. Returns, by topic, why any cannot be created."""
        present = self.partition_counts()
        missing = {spec.name: spec for spec in specs if spec.name not in present}
        refused = self._create(missing.values(), only_ask)
        if wishful := [missing[name] for name in refused if missing[name].wishes]:
            refused = {name: cause for name, cause in refused.items() if not missing[name].wishes}
            refused |= self._create(map(self._as_allowed, wishful), only_ask)
        if only_ask:
            return refused
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while unseen := missing.keys() - refused.keys() - self.partition_counts().keys():  # brokers hear of it later
            if time.monotonic() > deadline:
                return refused | dict.fromkeys(unseen, "it exists, but this user may not describe it")
            time.sleep(0.05)
        return refused

    def topic_settings(self, topics: Iterable[str]) -> dict[str, dict[str, str]]:
        """Returns each topic's settings, leaving out a topic whose settings cannot be read."""
        wanted, deadline = set(topics) & self.partition_counts().keys(), time.monotonic() + TIMEOUT_SECONDS
        found: dict[str, dict[str, str]] = {}
        while wanted and time.monotonic() < deadline:
            resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in wanted]
            for resource, future in self._admin.describe_configs(resources, request_timeout=_ATTEMPT_SECONDS).items():
                if not (error := future.exception()):
                    found[resource.name] = {name: entry.value for name, entry in future.result().items()}
                if not (isinstance(error, KafkaException) and error.args[0].code() in _LEADER_FAULTS):
                    wanted.remove(resource.name)
            if wanted:  # the broker that was asked is away, or has not heard of a new topic yet
                time.sleep(0.1)
        return found

    def topic_id(self, topic: str) -> str:
        """Returns the id that tells a topic from an earlier one of the same name."""

        def ask() -> str:
            answers = self._admin.describe_topics(TopicCollection([topic]), request_timeout=_ATTEMPT_SECONDS)
            return str(answers[topic].result().topic_id)

        return self._from_leader(topic, ask, self._admin)

    def topic_operations(self, topics: list[str]) -> dict[str, set[str] | None]:
        """Returns what this user may do to each topic, or None for one that does not exist."""
        asked = TopicCollection(topics)
        return _operations(
            self._admin.describe_topics(asked, include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS)
        )

    def group_operations(self, groups: list[str]) -> dict[str, set[str] | None]:
        return _operations(
            self._admin.describe_consumer_groups(
                groups, include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS
            )
        )

    def count_members(self, group: str) -> int | None:
        """Returns how many consumers are in a group now, or None if there is no such group."""
        answers = self._admin.describe_consumer_groups([group], request_timeout=TIMEOUT_SECONDS)
        try:
            found = answers[group].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                raise
            return None
        return None if found.state == ConsumerGroupState.DEAD else len(found.members)

    def bounds(self, topic: str, partition: int) -> tuple[int, int]:
        """Returns a partition's first offset, and the one after its last. It waits for a new or moving partition."""
        ask = partial(self._prober.get_watermark_offsets, TopicPartition(topic, partition), _ATTEMPT_SECONDS)
        return self._from_leader(topic, ask, self._prober)

    def trim(self, topic: str, offset: int) -> None:
        """Deletes the records of partition 0 below the offset."""
        answers = self._admin.delete_records(
            [TopicPartition(topic, 0, offset)], request_timeout=TIMEOUT_SECONDS, operation_timeout=_TRIM_SECONDS
        )
        for future in answers.values():
            future.result()

    def has_offsets(self, group: str, topic: str) -> bool:
        """Tells whether the group has committed an offset in any partition of the topic."""
        partitions = [TopicPartition(topic, number) for number in range(self.partition_counts().get(topic, 0))]
        with closing(self.member(group)) as consumer:
            committed = consumer.committed(partitions, 2 * TIMEOUT_SECONDS) if partitions else []
        return any(each.offset >= 0 for each in committed)

    def start_at(self, group: str, topic: str, offsets: Sequence[int]) -> None:
        """Commits these offsets, by partition, unless the group has any in the topic."""
        starts = [TopicPartition(topic, at, max(each, self.bounds(topic, at)[0])) for at, each in enumerate(offsets)]
        deadline = time.monotonic() + 2 * TIMEOUT_SECONDS
        with closing(self.member(group)) as consumer:
            while starts and all(each.offset < 0 for each in consumer.committed(starts, TIMEOUT_SECONDS)):
                try:
                    consumer.commit(offsets=starts, asynchronous=False)
                except KafkaException:  # while other workers run, only a member may commit
                    if time.monotonic() > deadline:
                        raise
                    consumer.subscribe([topic])
                    consumer.poll(2)

    def _create(self, specs: Iterable[TopicSpec], only_ask: bool) -> dict[str, str]:
        """Returns, by topic, why any could not be created."""
        usual = self._config.kafka.partitions or _BROKER_DEFAULT
        topics = [
            NewTopic(spec.name, spec.partitions or usual, _BROKER_DEFAULT, config=spec.all_settings) for spec in specs
        ]
        if not topics:
            return {}
        answers = self._admin.create_topics(topics, request_timeout=TIMEOUT_SECONDS, validate_only=only_ask)
        errors = {name: future.exception() for name, future in answers.items()}
        return {
            name: describe(error)
            for name, error in errors.items()
            if isinstance(error, KafkaException) and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS
        }

    def _as_allowed(self, spec: TopicSpec) -> TopicSpec:
        """Returns the spec with those of its wishes that the broker's policy allows."""
        allowed = {
            name: [value for value in values if not self._create([spec._replace(wishes={name: [value]})], True)]
            for name, values in spec.wishes.items()
        }
        return spec._replace(wishes={name: values for name, values in allowed.items() if values})

    def _from_leader(self, topic: str, ask: Callable[[], _Answer], client: Consumer | AdminClient) -> _Answer:
        """Asks until a broker answers or time runs out. A client would go on asking a leader that has died."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                return ask()
            except KafkaException as error:
                if error.args[0].code() not in _LEADER_FAULTS or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)
            with suppress(KafkaException):
                client.list_topics(topic, timeout=_ATTEMPT_SECONDS)

    def _consumer(self, tuning: Mapping[str, Any], rules: Mapping[str, Any]) -> Consumer:
        consumer: Consumer = self._client(Consumer, client_tuning.for_consumer(self._overrides, tuning, rules))
        return consumer

    def _client(self, kind: Any, settings: Mapping[str, Any]) -> Any:
        try:
            return kind({**settings, "bootstrap.servers": self.brokers, "error_cb": self._on_error})
        except (KafkaException, TypeError, ValueError) as error:
            cause = describe(error)
            raise ConfigError(f"[kafka]: {without_secrets(cause, settings)}") from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = without_secrets(error.str(), self._overrides)
        if self._connected and time.monotonic() > self._last_logged + 10:
            self._last_logged = time.monotonic()
            log.warning("Kafka: %s", without_secrets(error.str(), self._overrides))

    def _on_throttle(self, event: ThrottleEvent) -> None:
        if self.throttle.note(event.throttle_time):
            log.warning("Broker %d holds writes to a quota, so they are sent in smaller amounts", event.broker_id)
