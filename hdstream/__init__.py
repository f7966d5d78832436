"""Route text through Kafka with a hypervector model that learns from feedback."""

from importlib import import_module
from typing import TYPE_CHECKING

from hdstream.errors import HdstreamError

if TYPE_CHECKING:
    from hdstream.evaluation.estimator import HdstreamClassifier
    from hdstream.model.api import Model
    from hdstream.model.decisions import Decisions, Thresholds
    from hdstream.stream.config import Config
    from hdstream.stream.routed import RoutedBatch
    from hdstream.stream.router import Router, attach

__all__ = [
    "Config",
    "Decisions",
    "HdstreamClassifier",
    "HdstreamError",
    "Model",
    "RoutedBatch",
    "Router",
    "Thresholds",
    "attach",
]

# Numba and Faust are slow to import, so a name is loaded when it is first used.
_HOMES = {
    "Config": "stream.config",
    "Decisions": "model.decisions",
    "HdstreamClassifier": "evaluation.estimator",
    "Model": "model.api",
    "RoutedBatch": "stream.routed",
    "Router": "stream.router",
    "Thresholds": "model.decisions",
    "attach": "stream.router",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hdstream' has no attribute {name!r}")
    return getattr(import_module(f"hdstream.{_HOMES[name]}"), name)
