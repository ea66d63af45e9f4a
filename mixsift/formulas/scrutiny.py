"""Holds each column that a formula reads to the checks for the way it is used."""

import ast
from collections.abc import Iterator, Mapping

import pandas as pd

from mixsift.data.checks import Role, check_column
from mixsift.formulas.expressions import Expression
from mixsift.formulas.terms import Formula

_DECLARING = {"C", "factor", "as.factor", "ordered", "as.ordered", "as.numeric", "as.integer"}


def check_source(formula: Formula, source: Mapping[str, pd.Series]) -> None:
    """Refuse a suspect column of the user's table, unless the formula says what it is, as `factor(x)` does."""
    suspects = {name for name, series in source.items() if series.dtype.kind not in "biuf" or series.attrs}
    uses: dict[Role, list[str]] = {
        "variable": [formula.response, *formula.predictors, *formula.every_offset, *formula.of_residuals],
        "group": [name for group in formula.groups for name in group],
    }
    for role, variables in uses.items() if suspects else ():
        for name in dict.fromkeys(name for each in variables for name in _undeclared(Expression.of(each).tree)):
            if name in suspects:
                check_column(source[name], role)


def _undeclared(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name):
            yield name
        case ast.Call(func=ast.Name(id=function), args=[ast.Name(), *_]) if function in _DECLARING:
            return
        case ast.Call(args=arguments, keywords=keywords):
            for each in (*arguments, *keywords):
                yield from _undeclared(each)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _undeclared(child)
