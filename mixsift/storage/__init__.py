"""The file that results are saved in. This package knows plain data, and nothing of models."""
