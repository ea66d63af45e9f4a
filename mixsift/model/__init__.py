"""The description of a model that every backend and every inference reads."""
