"""Searching a space of candidates, ranking them, and drawing conclusions from the ranking."""
