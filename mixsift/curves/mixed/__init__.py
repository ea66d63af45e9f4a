"""Curves whose parameters vary by group or with covariates, fitted by maximum marginal likelihood."""
