"""The formulas of the model-building ladder, from the level at which each predictor varies."""

from typing import NamedTuple

from mixsift.data.grouping import is_constant_within
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.terms import INTERCEPT, Bar, Formula, Term

INDIVIDUAL = "individual"


class Step(NamedTuple):
    name: str
    formula: Formula


def levels_of(design: Design) -> dict[str, Term]:
    """For each predictor, the coarsest grouping factor within which it is constant, or () if there is none."""
    variables, groups = design.variables, _coarsest_first(design)
    return {
        name: next((group for group in groups if is_constant_within(variables[name], variables.group(group))), ())
        for name in design.formula.predictors
    }


def _coarsest_first(design: Design) -> list[Term]:
    """A factor with one row in each group is the individual level itself."""
    sizes = {group: len(design.variables.group(group).levels) for group in design.formula.groups}
    return sorted((group for group in sizes if sizes[group] < design.n), key=sizes.__getitem__)


def require_intercepts(formula: Formula) -> None:
    if formula.of_residuals:
        raise MixsiftError("build_up explains each level's variance, which repeated() and se() blur. Use select.")
    if not any(INTERCEPT in bar.terms for bar in formula.within(()).bars):
        raise MixsiftError("build_up starts from the empty model, so it needs a random intercept, as in (1 | group).")
    if not formula.has_intercept:
        raise MixsiftError("build_up starts from the empty model, so the formula needs its fixed intercept.")


def steps_of(design: Design) -> list[Step]:
    """The steps that add something, from the empty model to the whole formula."""
    formula, levels, groups = design.formula.with_bare_parts(), levels_of(design), _coarsest_first(design)
    spans = {term: {levels[name] for name in term} for term in formula.fixed}
    intercepts = tuple(Bar((INTERCEPT,), bar.group) for bar in formula.bars if INTERCEPT in bar.terms)
    steps, reached = [Step("empty model", formula._replace(fixed=(INTERCEPT,), bars=intercepts))], set()
    for group in [*groups, ()]:
        reached.add(group)
        fixed = tuple(term for term, span in spans.items() if len(span) < 2 and span <= reached)
        level = INDIVIDUAL if not group else "group" if len(groups) == 1 else ":".join(group)
        steps.append(Step(f"{level}-level predictors", formula._replace(fixed=fixed, bars=intercepts)))
    waiting = set(formula.fixed) - set(fixed)
    ready = [bar.with_terms(tuple(term for term in bar.terms if term not in waiting)) for bar in formula.bars]
    steps.append(Step("random slopes", formula._replace(fixed=fixed, bars=tuple(bar for bar in ready if bar.terms))))
    steps += [Step("cross-level interactions", formula), Step("sub-models", design.formula)]
    return [step for at, step in enumerate(steps) if not at or _terms(step) != _terms(steps[at - 1])]


def _terms(step: Step) -> tuple[object, ...]:
    return step.formula.fixed, step.formula.parts, [(bar.terms, bar.group) for bar in step.formula.bars]
