"""SQL databases, for reading and for writing. See `dialects` for how to add one."""

VALUE = "\0"
"""Stands for a parameter in a statement. No query or name can hold this character."""


def quoted(name: str) -> str:
    """As standard SQL has it, for an engine that is not reached through a `Connection`."""
    return '"' + name.replace('"', '""') + '"'
