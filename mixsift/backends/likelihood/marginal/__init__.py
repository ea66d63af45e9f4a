"""Gaussian models through the covariance of their rows: `repeated()`, `se()`, REML with `disp()`, and small samples."""
