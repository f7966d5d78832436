"""Tokens, hypervectors, prototypes, decisions and the model file. Knows no Kafka."""
