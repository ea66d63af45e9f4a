"""The likelihoods, each written once. A new family is a module here and a line in `choice.py`."""
