"""C(), cut(), interaction() and ave(), beside R 4.5 and patsy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixsift as ms

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"f": RNG.choice(list("abcd"), 200), "h": RNG.choice(list("uv"), 200), "g": RNG.integers(12, size=200)}
)
DATA = DATA.assign(x=RNG.normal(size=200) + DATA.g / 4, y=RNG.normal(size=200) + RNG.normal(size=12)[DATA.g])
"""Simulated."""
CODINGS = {
    "contr.sum": [[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, -1, -1]],
    "Sum('a')": [[-1, -1, -1], [1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "helmert": [[-1, -1, -1], [1, -1, -1], [0, 2, -1], [0, 0, 3]],
    "contr.helmert(4)/2": np.array([[-1, -1, -1], [1, -1, -1], [0, 2, -1], [0, 0, 3]]) / 2,
    "contr.poly": np.array([[-3, 1, -1], [-1, -1, 3], [1, -1, -3], [3, 1, 1]]) / np.sqrt([20, 4, 20]),
    "MASS::contr.sdif": np.array([[-3, -2, -1], [1, -2, -1], [1, 2, -1], [1, 2, 3]]) / 4,
    "contr.treatment, base = 2": np.eye(4)[:, [0, 2, 3]],
    "Treatment(reference = 'c')": np.eye(4)[:, [0, 1, 3]],
    "Treatment(1)": np.eye(4)[:, [0, 2, 3]],
    "contr.SAS": np.eye(4)[:, :3],
}


@pytest.mark.parametrize(("coding", "matrix"), CODINGS.items())
def test_a_coding_has_rs_columns(coding, matrix):
    expected = np.linalg.solve(np.c_[np.ones(4), matrix], DATA.groupby("f").y.mean())
    np.testing.assert_allclose(ms.fit(f"y ~ C(f, {coding})", DATA).coef, expected, atol=1e-9)


@pytest.mark.parametrize("right", ["F*H + x", "F*x + (1 + H | g)", "0 + F + F:H", "H/F"])
def test_no_test_mean_or_prediction_depends_on_the_coding(right, tmp_path):
    plain = ms.fit("y ~ " + right.replace("F", "f").replace("H", "h"), DATA)
    ms.fit("y ~ " + right.replace("F", "C(f, contr.poly)").replace("H", "C(h, c(-0.5, 0.5))"), DATA).save(
        tmp_path / "f"
    )
    coded = ms.load(tmp_path / "f")
    for call in (
        lambda fit: fit.anova(),
        lambda fit: fit.anova(type=2),
        lambda fit: fit.contrast("f", adjust="tukey").select_dtypes(float),
        lambda fit: fit.predict(DATA[:1]),
    ):
        np.testing.assert_allclose(call(coded), call(plain), rtol=2e-3)


def test_ave_keeps_a_fitted_groups_mean_and_holds_it_in_a_grid():
    by_hand = DATA.assign(between=DATA.groupby("g").x.transform("mean")).eval("within = x - between")
    fit = ms.fit("y ~ I(x - ave(x, g))*h + ave(x, g) + (1 | g)", DATA)
    same = ms.fit("y ~ within*h + between + (1 | g)", by_hand)
    np.testing.assert_allclose(fit.coef, same.coef, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(DATA[:2]), same.predict(by_hand[:2]), rtol=1e-6)
    np.testing.assert_allclose(fit.predict(DATA.assign(g=DATA.g + 99)), same.predict(groups="typical"), rtol=1e-6)
    np.testing.assert_allclose(fit.contrast("x", by="h").se, same.contrast("within", by="h").se, rtol=1e-6)
    np.testing.assert_allclose(fit.marginal_means("h").estimate, same.marginal_means("h").estimate, rtol=1e-6)
    np.testing.assert_allclose(fit.effect("h").estimate, same.effect("h").estimate, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "levels"),
    [
        ("cut(g, 3)", ["(-0.011,3.67]", "(3.67,7.33]", "(7.33,11]"]),
        ("cut(g, c(0, 4, 11), include.lowest = TRUE)", ["[0,4]", "(4,11]"]),
        ("cut(g, seq(0, 12, 6), right = FALSE, labels = c('lo', 'hi'))", ["lo", "hi"]),
        ("interaction(h, g > 5)", ["u.FALSE", "v.FALSE", "u.TRUE", "v.TRUE"]),
    ],
)
def test_levels_are_named_as_in_r(call, levels):
    fit = ms.fit(f"y ~ 0 + {call}", DATA)
    assert [name[len(call) :] for name in fit.coef.index] == levels
    np.testing.assert_allclose(fit.predict(DATA[:1]), fit.predict()[:1])


def test_cut_closes_the_side_that_it_says():
    fit = ms.fit("y ~ 0 + cut(g, c(-1, 4, 11))", DATA)
    np.testing.assert_allclose(fit.coef, DATA.groupby(DATA.g > 4).y.mean())
    assert fit.marginal_means("g")["g"].tolist() == ["(-1,4]", "(4,11]"]


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("C(f, contr.summ)", "Did you mean 'contr.sum'"),
        ("C(f, contr.sum(3))", "for 3 levels"),
        ("C(f, c(1, 0, 0, -1))", "3 columns of 4"),
        ("C(h, c(1, 1))", "tell every level apart"),
        ("C(f, contr.sum, base = 2)", "base goes with"),
        ("C(f, Treatment('z'))", "no level"),
        ("cut(g, c(0, 11))", "undefined"),
        ("ave(x, g, FUN = system)", "no FUN called"),
    ],
)
def test_a_wrong_coding_is_named(term, cause):
    with pytest.raises(ms.MixsiftError, match=cause):
        ms.fit(f"y ~ {term}", DATA)


@pytest.mark.slow
def test_a_search_and_its_conclusions_are_those_of_the_plain_coding():
    formula = "y ~ F*I(x - ave(x, g)) + h + (1 | g)"
    plain, coded = (ms.select(formula.replace("F", each), DATA, n_jobs=1, top=6) for each in ("f", "C(f, helmert)"))
    np.testing.assert_allclose(coded.table["aic"], plain.table["aic"])
    np.testing.assert_allclose(coded.average().predict(DATA), plain.average().predict(DATA), atol=1e-5)


def test_contrasts_stored_in_an_r_file_are_not_dropped_in_silence():
    # d = data.frame(f = gl(2, 2), y = 1:4); contrasts(d$f) = contr.sum; saveRDS(d, "contrasts.rds")
    with pytest.warns(UserWarning, match=r"stored with f are not used.*C\(f, contr.sum\)"):
        ms.read(Path(__file__).parent / "files" / "contrasts.rds")
