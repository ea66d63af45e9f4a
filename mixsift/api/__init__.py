"""The calls that users make. Only this package names a concrete backend."""
