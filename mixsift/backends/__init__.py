"""The fitters, and the protocol through which the rest of mixsift knows them."""
