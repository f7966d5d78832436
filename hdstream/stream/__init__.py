"""Agents, the batch channel, the journal, topics and metrics. The only home of Faust and Kafka."""
