"""Chores that know no model."""
