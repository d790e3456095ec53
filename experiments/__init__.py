"""The papers' tables, their intervals, and the bench."""
