"""Files of every format version load as the results that their recipes give today.

A fixture is written once, by `RECIPES[kind]().save(path)`, and never again: a change of format needs a new version.
The data are `ms.example("sleepstudy")`: Belenky et al. (2003), from the R package lme4 (GPL-2 or later).
"""

from pathlib import Path

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import mixsift as ms
from mixsift.api.loading import KINDS
from mixsift.storage.archive import VERSION

FIXTURES = Path(__file__).parent / "fixtures"
DATA = ms.example("sleepstudy")
FORMULA, LINE = "Reaction ~ Days + (1 + Days | Subject)", "Reaction ~ Days"
RECIPES = {
    "fit": lambda: ms.fit(FORMULA, DATA),
    "selection": lambda: ms.select(FORMULA, DATA),
    "ladder": lambda: ms.build_up(FORMULA, DATA),
    "curve": lambda: ms.fit_curve("Reaction ~ a*exp(b*Days)", DATA),
    "curve-groups": lambda: ms.fit_curve(LINE, DATA.head(30), "exp1", by="Subject"),
    "curve-selection": lambda: ms.select_curve(LINE, DATA, ["exp1", "exp1_const"]),
    "mixed-curve": lambda: ms.fit_curve(LINE, DATA, "exp1", random="(log(a1) + k1 | Subject)"),
    "mixed-curve-selection": lambda: ms.select_curve(LINE, DATA, "exp1", random="(a1 | Subject)", n_jobs=1),
    "repeated": lambda: ms.fit(f'{LINE} + (1 | Subject) + repeated(Days | Subject, "ar1")', DATA),
    "known": lambda: ms.fit(f"{LINE} + (1 | Subject) + se(20 + Days)", DATA),
}
FIRST_VERSIONS = dict.fromkeys(["mixed-curve", "mixed-curve-selection", "repeated", "known"], 2)


@pytest.mark.parametrize(
    ("version", "kind"),
    [(version, kind) for kind in {**KINDS, **RECIPES} for version in range(FIRST_VERSIONS.get(kind, 1), VERSION + 1)],
)
def test_an_old_file_gives_the_result_of_its_recipe(version, kind):
    loaded, fresh = ms.load(FIXTURES / f"v{version}-{kind}.mixsift"), RECIPES[kind]()
    assert type(loaded) is type(fresh)
    assert [each.title for each in loaded.sections()] == [each.title for each in fresh.sections()]
    old, new = (next(iter(each.tables().values())) for each in (loaded, fresh))
    assert_frame_equal(old, new[old.columns], check_dtype=False, check_column_type=False, rtol=1e-3, atol=1e-4)
    old, new = (each[-1] if kind == "ladder" else getattr(each, "best", each) for each in (loaded, fresh))
    np.testing.assert_allclose(old.predict(DATA.head(25)), new.predict(DATA.head(25)), rtol=1e-5)


def test_an_old_file_names_the_versions_that_wrote_it(monkeypatch):
    monkeypatch.setattr(ms, "__version__", "99")
    assert ms.load(FIXTURES / "v1-fit.mixsift").versions()["mixsift"] == "0.1.0"


def test_an_old_posterior_keeps_its_draws():
    """Saved from `ms.fit(LINE, DATA, backend=ms.PyMC(draws=400, seed=1))`, whose values these are."""
    loaded = ms.load(FIXTURES / "v1-posterior.mixsift")
    assert loaded.backend == ms.PyMC(draws=400, seed=1)
    np.testing.assert_allclose(loaded.tidy()["lower"], [237.69627966, 8.05538756])
    np.testing.assert_allclose(loaded.predict(DATA.head(2)), [251.22947156, 261.70869264])


def test_an_old_file_keeps_the_values_of_a_call_that_now_follows_r():
    """Version 1 ignored the -5 in `min(Days, -5)`, and gave `as.numeric(factor(text))` the text's numbers."""
    loaded = ms.load(FIXTURES / "v1-respelled.mixsift")
    assert (
        str(loaded.problem.design.formula) == "Reaction ~ I(Days - min(Days)) + I(as.numeric(text)^2) + (1 | Subject)"
    )
    np.testing.assert_allclose(loaded.best.predict(DATA.head(3)), [292.04020068, 302.50748664, 312.97477260])
    np.testing.assert_allclose([fit.loglik for fit in loaded], loaded.table.loglik)
