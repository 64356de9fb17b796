"""Rooms in which one thing is done to one object, seen before and after."""
