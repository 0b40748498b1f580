"""Singer taps, each run as a child process from an environment of its own."""

from .source import SingerSource

__all__ = ["SingerSource"]
