from types import SimpleNamespace

import pytest

import elsewise
from tests import shapes


@pytest.fixture(scope="session")
def named(tmp_path_factory):
    """A model of what is done to shapes, its folder, and held-out pairs."""
    root = tmp_path_factory.mktemp("shapes")
    shapes.photograph(root / "train", 450)
    table = shapes.photograph(root / "test", 120, 1, (*shapes.ACTIONS, "none"))
    model = elsewise.actions.fit(root / "train", out=root / "model", **shapes.SMALL)
    return SimpleNamespace(model=model, root=root, test=root / "test", table=table)
