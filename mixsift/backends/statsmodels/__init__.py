"""Fits by statsmodels, as a check that shares no likelihood with the default backend."""
