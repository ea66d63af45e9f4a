"""What a ranking says beyond its winner."""
