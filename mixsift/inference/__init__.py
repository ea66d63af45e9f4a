"""One fitted model, and all that is computed from it on demand."""
