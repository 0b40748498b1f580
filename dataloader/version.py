"""A file of its own, so that no module need import the package's public names."""

__version__ = "0.3.0"
