from textwrap import dedent

import pytest


@pytest.fixture
def flow_file(write):
    return lambda text, name="flow.yaml": write(name, dedent(text).lstrip("\n"))


@pytest.fixture
def printed():
    return []


@pytest.fixture
def run(flow_file, printed):
    """Run the text as a flow, in this process."""
    from dataloader.flows import run_flow

    return lambda text, **options: run_flow(flow_file(text), output=printed.append, **options)


@pytest.fixture
def url(api, monkeypatch):
    """The API's address, which flows find as `env.API`."""
    monkeypatch.setenv("API", api.url)
    return api.url
