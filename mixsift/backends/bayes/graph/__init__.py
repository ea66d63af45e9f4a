"""A model as a `pymc.Model`, made of PyMC's own distributions. Only these files import PyMC."""
