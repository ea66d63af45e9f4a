"""The checks of a fitted model that `Fit.check` runs. docs/checks.md defines each."""
