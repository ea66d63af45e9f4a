"""Maximum likelihood by our own compiled solvers: exact for gaussian models, otherwise Laplace or quadrature."""
