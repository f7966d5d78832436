"""Taking over the host app's brokers."""

import faust
from msgspec.structs import replace

from hdstream.stream.config import Config


def inherit_connection(app: faust.App, config: Config) -> Config:
    brokers = config.kafka.brokers or [f"{url.raw_host}:{url.port or 9092}" for url in app.conf.broker]
    return replace(config, kafka=replace(config.kafka, brokers=brokers))
