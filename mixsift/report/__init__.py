"""How results are shown. This package knows tables and text, and nothing of models."""
