"""Confidence intervals for every parameter."""
