"""Chores that know no model."""

from support import moved  # noqa: F401
