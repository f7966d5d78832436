"""Libraries that are installed only on request."""

from importlib.util import find_spec

from hdstream.errors import ConfigError


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise ConfigError(f'{purpose} needs {module}; install it with: pip install ".[evaluation]"')
