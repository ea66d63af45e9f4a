"""The compiled loops of the likelihood backend.

Symbols, throughout: n rows, L linear predictors, Q effects over all grouping factors.
η = Xβ + offset + ZΛu, where u ~ N(0, I) and the entries of the lower-triangular Λ are θ.
A = Z'WZ with W = ∂²f/∂η², and H = I + Λ'AΛ.
"""
