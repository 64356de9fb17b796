"""Libraries that a plain install lacks. They are imported only when they are needed."""

import io
from contextlib import redirect_stderr
from importlib import import_module
from typing import Any

from elsewise.core.errors import ElsewiseError

ROBOTS = ".[robots]"


def import_extra(package: str, requirement: str = ".[sim]") -> Any:
    try:
        # gymnasium-robotics prints news of its releases.
        with redirect_stderr(io.StringIO()):
            return import_module(package)
    except ModuleNotFoundError as error:
        raise ElsewiseError(
            f"This needs {error.name}. In the clone of elsewise: pip install '{requirement}'"
        ) from error
