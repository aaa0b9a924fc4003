from types import SimpleNamespace

import pytest

from support.texts import save_encoder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A tiny sentence encoder: its `folder`, and the library's own `model` of it."""
    folder = tmp_path_factory.mktemp("encoder")
    return SimpleNamespace(folder=folder, model=save_encoder(folder))
