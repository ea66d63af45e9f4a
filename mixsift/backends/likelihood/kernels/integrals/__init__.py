"""Objectives that improve on Laplace's for several grouping factors. Most models never need them compiled."""
