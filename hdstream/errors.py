"""The errors that hdstream raises on purpose, split by who has to act."""


class HdstreamError(Exception):
    """The root. Its message is complete: the command line prints it with no traceback."""


class ConfigError(HdstreamError):
    """Whoever wrote the settings must change them."""


class DataError(HdstreamError):
    """Whoever supplied the texts, labels or records must correct them."""


class ModelFileError(HdstreamError):
    """A model file is missing, damaged or from a later release."""


class ClusterError(HdstreamError):
    """Whoever runs Kafka must act: a broker, a topic or a permission is not as needed."""
