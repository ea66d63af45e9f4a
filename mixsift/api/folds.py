"""The folds that `select` cross-validates with."""

from collections.abc import Sequence

from mixsift.arguments import whole_number
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.terms import Term
from mixsift.model.problem import Problem
from mixsift.selection.search.folds import Folds

_USUAL, _MOST = 10, 1_000


def folds_for(
    problem: Problem, searched: Sequence[Term], criterion: str | None, count: int | None, seed: int, leave_out: str
) -> Folds | None:
    """None for another criterion. The unit is the one that LOO leaves out, or the subject of `repeated()`."""
    if str(criterion).lower() != "cv":
        if (count, seed, leave_out) != (None, 0, "auto"):
            raise MixsiftError("folds=, seed= and leave_out= go with criterion='cv'. PyMC() has options of its own.")
        return None
    from mixsift.backends.bayes.units import default_group

    formula = problem.design.formula
    if problem.reml:
        raise MixsiftError("Cross-validation scores predictions, which REML has no likelihood for. Leave reml= out.")
    groups = {"row": (), **{":".join(group).replace("`", ""): group for group in formula.groups}}
    if leave_out == "auto":
        group = default_group(problem, searched) or (formula.repeated.group if formula.repeated else ())
    elif str(leave_out).replace("`", "") in groups:
        group = groups[leave_out.replace("`", "")]
    else:
        raise unknown("unit to leave out called", leave_out, groups)
    units = len(problem.design.variables.group(group).levels) if group else int(problem.sample_size)
    count = min(_USUAL, units) if count is None else whole_number("folds", count, 2, _MOST)
    return Folds(count, whole_number("seed", seed, 0), group)
