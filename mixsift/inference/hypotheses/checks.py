"""Likelihood-ratio checks of what a family assumes."""

import functools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Part, Term, term_name
from mixsift.inference.fitted import Fitted, alone, engine, remembered, require_maximum
from mixsift.inference.hypotheses.comparison import likelihood_ratio
from mixsift.model.predictor import Model
from mixsift.report.document import Section, Table

_MOST_NOMINAL_EFFECTS = 500


def proportional_odds(fit: Fitted) -> pd.DataFrame:
    """Likelihood-ratio tests that effects are the same at every threshold: for each term, then for all at once.

    The larger model keeps the fit's link and random effects. Where its thresholds cross it has no `loglik`, and
    the `test` is the score test.
    """
    require_maximum(fit, "proportional_odds()")
    if "nominal" not in fit.likelihood.sub_models:
        raise MixsiftError(f"The proportional-odds test is for ordinal models, not for {fit.family}.")
    return _proportional_odds(fit).copy()


def overdispersion(fit: Fitted) -> pd.DataFrame:
    """The likelihood-ratio test of Poisson against this count family, or against `negbin` for a Poisson fit."""
    require_maximum(fit, "overdispersion()")
    if not _has_overdispersion_test(fit):
        what = fit.family + " with a sub-model" * bool(fit.likelihood.parts)
        raise MixsiftError(f"The over-dispersion test is for count families, not for {what}.")
    names = fit.likelihood.limit or fit.family, fit.likelihood.dispersed_as or fit.family
    problem = alone(fit, family=list(names), search=True)
    fitter, (plain, dispersed) = engine(fit, problem), problem.widest
    null = fit.estimate if plain == fit.model else fitter.estimate(plain)
    loglik = fitter.improve(dispersed, plain, null).loglik if plain == fit.model else fit.loglik
    test = likelihood_ratio(null.loglik, loglik, 1, on_boundary=1)
    return pd.DataFrame([test], pd.Index([" against ".join(names)], name="test"))


def _has_overdispersion_test(fit: Fitted) -> bool:
    family = fit.likelihood
    return family.discrete and bool(family.limit or family.dispersed_as) and not family.parts


def _with_nominal(fit: Fitted, terms: Iterable[Term]) -> Model:
    formula = fit.model.formula
    nominal = Part("nominal", tuple(dict.fromkeys([*formula.part("nominal").terms, *terms])))
    return Model(
        formula.changed(parts=(*(each for each in formula.parts if each.name != "nominal"), nominal)), fit.family
    )


@remembered
def _proportional_odds(fit: Fitted) -> pd.DataFrame:
    terms = list(dict.fromkeys(column.term for column in fit.problem.columns(fit.model)))
    models = {term_name(term): _with_nominal(fit, [term]) for term in terms} | {
        "(all terms)": _with_nominal(fit, terms)
    }
    added = [fit.problem.n_params(model) - fit.n_params for model in models.values()]
    if not added[-1]:
        raise MixsiftError("Proportional odds can be tested only with a fixed term and at least three categories.")
    if added[-1] > _MOST_NOMINAL_EFFECTS:
        raise MixsiftError(
            f"The proportional-odds test would add {added[-1]:,} parameters; the limit is {_MOST_NOMINAL_EFFECTS}."
        )
    gain = functools.cache(functools.partial(engine(fit).gain, nested=fit.model, estimate=fit.estimate))
    gains, is_reached = map(np.array, zip(*map(gain, models.values()), strict=True))
    tests = [likelihood_ratio(0, each, df) for each, df in zip(gains, added, strict=True)]
    table = pd.DataFrame(tests, pd.Index(list(models), name="term")).drop(columns="distribution")
    table.insert(0, "loglik", np.where(is_reached, fit.loglik + gains, np.nan))
    return table.assign(test=np.where(is_reached, "likelihood ratio", "score"))


def check_sections(fit: Fitted) -> list[Section]:
    """The checks that apply to the fit's family, for its summary."""
    family = fit.likelihood
    if "nominal" in family.sub_models and fit.is_slope.any() and family.n_thresholds > 1:
        title, describe = "Proportional odds", _describe_proportional_odds
    elif _has_overdispersion_test(fit):
        title, describe = "Over-dispersion", _describe_overdispersion
    else:
        return []
    try:
        return [Section(title, describe(fit))]
    except MixsiftError as error:
        return [Section(title, [f"Not tested. {error}"])]


def _describe_proportional_odds(fit: Fitted) -> list[str | Table]:
    table = proportional_odds(fit)
    kept = ", and which keeps the random effects" * bool(fit.model.formula.bars)
    note = f"Likelihood-ratio tests against a model in which the term's effect differs by threshold{kept}."
    note += " A small p speaks against the ordinal model, and for nominal() or multinomial."
    if table.loglik.isna().any():
        note += " The score test stands in where that model has no maximum with its thresholds in order."
    else:
        table = table.drop(columns="test")
    return [Table(table), note]


def _describe_overdispersion(fit: Fitted) -> list[str | Table]:
    note = "A likelihood-ratio test with the boundary p-value. A small p says the counts vary more than Poisson's."
    return [Table(overdispersion(fit)), note]
