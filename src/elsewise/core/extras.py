"""Libraries that a plain install lacks. They are imported only when they are needed."""

import io
from contextlib import redirect_stderr
from importlib import import_module
from typing import Any

from elsewise.core.errors import ElsewiseError

ROBOTS = "elsewise[robots]"


def import_extra(package: str, requirement: str = "elsewise[sim]") -> Any:
    try:
        # gymnasium-robotics prints news of its releases.
        with redirect_stderr(io.StringIO()):
            return import_module(package)
    except ModuleNotFoundError as error:
        raise ElsewiseError(
            f"This needs {error.name}. Install it with: pip install '{requirement}'"
        ) from error
