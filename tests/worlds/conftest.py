import pytest

from elsewise.core.errors import ElsewiseError
from elsewise.worlds import Fall
from elsewise.worlds.camera import camera, import_mujoco


@pytest.fixture(scope="session")
def mujoco():
    try:
        return import_mujoco()
    except ElsewiseError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def opengl(mujoco):
    try:
        with camera(Fall().model):
            pass
    except ElsewiseError as error:
        pytest.skip(f"needs the system package libosmesa6. {error}")
