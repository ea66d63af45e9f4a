"""Tests: of coefficients, terms, means and contrasts, and between models."""
