from types import SimpleNamespace

import pytest

from bookdim_pipeline.core import progress


@pytest.fixture
def emitted_warnings():
    """The list of warnings that the pipeline has emitted during the test."""
    messages = []
    with progress.add_listener(SimpleNamespace(warn=messages.append, advance=lambda *_: None)):
        yield messages
