"""Chooses the number of knots of each `s(x)`."""

from mixsift.backends.problem import Problem


def with_knots(problem: Problem) -> Problem:
    return problem
