"""Paired experiments: a run, and the run that follows a changed first frame (Filtered-CoPhy)."""
