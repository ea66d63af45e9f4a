"""Group effects, and how the variance divides among levels."""
