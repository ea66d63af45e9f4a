"""Posterior sampling with nutpie, and ranking by LOO or WAIC."""
