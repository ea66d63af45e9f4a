"""The compiled loops of the Bayesian backend. `density.py` gives their symbols."""
