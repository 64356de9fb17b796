"""Files and frames become `Episodes`; results become files."""

from elsewise.recordings.overview import Overview, describe
from elsewise.recordings.reading import read, read_with
from elsewise.recordings.rereading import read_like
from elsewise.recordings.video.encoding import write_video
from elsewise.recordings.video.pictures import footage_of, resized
from elsewise.recordings.video.stills import first_frame
from elsewise.recordings.writing import write_table
