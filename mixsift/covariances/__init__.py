"""The forms that a covariance matrix can take. A new one is a module here and a line in `choice.py`."""
