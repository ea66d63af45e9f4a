"""Results as plain data, and back."""
