"""The demo: a real router on the embedded broker, with a sender of messages and a person who corrects it, simulated.

samples.csv is model-written and model-labelled.
"""
