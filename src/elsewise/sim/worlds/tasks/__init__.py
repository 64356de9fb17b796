"""Worlds to act in: Gymnasium environments with a hidden context, and logs of mixed quality."""
