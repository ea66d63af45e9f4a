"""Finding the best candidates: all of them, or by branch and bound."""
