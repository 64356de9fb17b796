"""The contestants. Each imports its library only when run, so none has to be installed."""
