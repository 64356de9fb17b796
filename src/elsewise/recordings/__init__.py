"""Files and frames become `Episodes`; results become files."""

from elsewise.recordings.overview import Overview, describe
from elsewise.recordings.reading import read
from elsewise.recordings.rereading import read_like
from elsewise.recordings.writing import write_table

__all__ = ["Overview", "describe", "read", "read_like", "write_table"]
