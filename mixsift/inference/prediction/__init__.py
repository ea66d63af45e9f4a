"""Predictions, simulated responses and residuals."""
