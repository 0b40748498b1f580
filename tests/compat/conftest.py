import textwrap

import pytest


@pytest.fixture
def squirro_data_load(cli, squirro):
    """The command under Squirro's name, loading into the stand-in server."""

    def run(*words, **keywords):
        where = ["--cluster", f"{squirro.url}/", *squirro.flags[2:]]
        return cli(*where, *words, program="squirro_data_load", **keywords)

    return run


@pytest.fixture
def plugin(write):
    """Write a plugin whose class has these methods, from line 8 on."""

    def plugin(methods, name="plugin.py", head=""):
        start = (
            f"from squirro.dataloader.data_source import DataSource\n{head}\n\n"
            "class Plugin(DataSource):\n"
            "    def getSchema(self):\n"
            "        return ['id', 'title']\n\n"
        )
        body = textwrap.indent(textwrap.dedent(methods).lstrip("\n"), "    ")
        return write(name, start + body)

    return plugin
