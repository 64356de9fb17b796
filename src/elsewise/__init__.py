"""Causal world models from recordings. The names in `__init__.pyi` are the public ones."""

import lazy_loader

# Imported on first use, so that the command line starts quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
