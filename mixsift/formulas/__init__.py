"""From formula text to terms, to rows and columns, and to the space of candidates."""
