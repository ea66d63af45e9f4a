"""Nonlinear curves that need no starting values."""
