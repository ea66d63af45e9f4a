import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.selection.conclusions.resampling import Resampler

# MuMIn 1.48.11 over glmmTMB fits of all 40 candidates: av <- model.avg(fits, rank = "AICc");
# coefTable(av, full = TRUE or FALSE, adjust.se = FALSE); sw(av). Columns: full estimate and SE, then conditional.
MUMIN = {
    "(Intercept)": (-1.0579064112, 0.15930661382, -1.0579064112, 0.15930661382),
    "age": (0.0023837973505, 0.007029419951, 0.0057805716781, 0.010009384152),
    "urbanY": (0.6991922024, 0.12081285441, 0.69919229685, 0.12081258928),
    "I(age^2)": (-0.0044926793208, 0.00068467239105, -0.0044926793266, 0.00068467237224),
    "livch1": (0.82571955517, 0.15993761308, 0.82571971051, 0.15993722713),
    "livch2": (0.93626131438, 0.1754235567, 0.93626149052, 0.17542310317),
    "livch3+": (0.94513037909, 0.16023712234, 0.94513055689, 0.16023661303),
    "age:urbanY": (-0.0029061367109, 0.008252571673, -0.015975163301, 0.01286841322),
}
IMPORTANCE = {"I(age^2)": 1.0, "urban": 0.99999986, "livch": 0.99999981, "age": 0.4123809, "age:urban": 0.18191593}
CONTRACEPTION = "use ~ age*urban + I(age^2) + livch + (1 | district)"


@pytest.fixture(scope="module")
def ranking():
    return ms.select(CONTRACEPTION, ms.example("contraception"), "binomial", criterion="aicc", backend="laplace")


def clustered(groups=25, size=8, seed=0):
    random = np.random.default_rng(seed)
    g = np.arange(groups).repeat(size)
    data = pd.DataFrame({"g": g, "x": random.normal(size=len(g)), "z": random.normal(size=len(g))})
    data["w"] = random.normal(size=groups)[g]
    data["y"] = data.x + 2 * data.w + random.normal(size=groups)[g] + random.normal(size=len(g))
    return data


def test_importance_matches_mumin(ranking):
    found = ranking.importance()
    assert found.loc[list(IMPORTANCE), "importance"].tolist() == pytest.approx(list(IMPORTANCE.values()), abs=1e-5)
    assert found.loc["age:urban", "n_models"] == 8
    assert found.loc[["(1 | district)", "binomial(logit)"], "kind"].tolist() == ["random", "family"]


def test_importance_of_slopes_and_families():
    found = ms.select("y ~ period + (1 + period | subject)", ms.example("epilepsy"), ["poisson", "negbin"])
    table, importance = found.table, found.importance()["importance"]
    assert importance["(period | subject)"] == pytest.approx(
        table.weight[table.formula.str.contains("period \\|")].sum()
    )
    assert importance["poisson"] == pytest.approx(table.weight[table.family == "poisson"].sum())


def test_average_matches_mumin(ranking):
    average = ranking.average()
    found = pd.concat([average.coef, average.se, average.conditional[["estimate", "se"]]], axis=1)
    assert list(found.index) == list(MUMIN)
    np.testing.assert_allclose(found, list(MUMIN.values()), rtol=1e-3)


def test_a_rare_term_has_its_conditional_average():
    found = ms.select(["y ~ x + (1 | g)", "y ~ z + (1 | g)"], clustered())
    assert found.table.weight[1] < 1e-12
    assert found.average().conditional.loc["z", "estimate"] == pytest.approx(found[1].coef["z"])


def test_a_separated_term_has_no_average():
    data = clustered().assign(rare=lambda d: d.index < 6, event=lambda d: (d.x + d.z > 0) | (d.index < 6))
    average = ms.select("event ~ x + rare", data, "binomial").average()
    assert average.coef.isna().tolist() == [False, False, True]
    assert "no average for rareTRUE" in average.summary()


def test_a_smooth_does_not_count_as_a_slope_of_zero():
    found = ms.select("y ~ s(x, knots=1)", clustered().assign(y=lambda d: d.y + 0.2 * d.x**2))
    assert np.isnan(found.average().coef["x"])
    line = found[found.table.formula.tolist().index("y ~ x")]
    assert found.average().conditional.loc["x", "estimate"] == pytest.approx(line.coef["x"])
    slopes = found.stability(20).draws["x"]
    assert slopes.isna().any()
    assert not (slopes == 0).any()


def test_averaged_predictions_weigh_each_model(ranking):
    rows, leading = ms.example("contraception").iloc[::400], ranking.head(3)
    each, weights = [fit.predict(rows, interval=True) for fit in leading], leading.table.weight
    mean = sum(w * one.estimate for w, one in zip(weights, each, strict=True))
    variance = sum(w * (one.se**2 + (one.estimate - mean) ** 2) for w, one in zip(weights, each, strict=True))
    found = leading.average().predict(rows, interval=True)
    np.testing.assert_allclose(found[["estimate", "se"]], np.c_[mean, np.sqrt(variance)])
    np.testing.assert_allclose(found.upper - found.lower, 2 * 1.96 * found.se, rtol=0.05)
    np.testing.assert_allclose(ranking.average().predict(rows), mean, atol=1e-5)
    pd.testing.assert_frame_equal(ranking.head(1).average().predict(rows, interval=True), each[0])


@pytest.mark.parametrize("interval", [None, "confidence"])
def test_different_families_average_predictions_by_category(interval):
    wine = ms.example("wine")
    found = ms.select("rating ~ contact", wine, ["ordinal", "multinomial"], reference=3)
    with pytest.raises(ms.MixsiftError, match="differ in family"):
        _ = found.average().coef
    assert found.average(family="ordinal").thresholds.shape[0] == 4
    expected = sum(w * fit.predict(wine)[list("12345")] for w, fit in zip(found.table.weight, found, strict=True))
    predicted = found.average().predict(wine, interval=interval)
    if interval:
        assert (predicted.lower > 0).all()
        predicted = predicted.pivot(columns="category", values="estimate")
    np.testing.assert_allclose(predicted[list("12345")], expected)


def test_confidence_set_is_the_fewest_models_that_reach_the_level(ranking):
    for level in (0.5, 0.7, 0.95):
        size = len(ranking.confidence_set(level))
        assert ranking.table.weight[: size - 1].sum() < level <= ranking.table.weight[:size].sum()
    assert "95% confidence set" in ranking.confidence_set().summary()
    with pytest.raises(ms.MixsiftError, match="between 0 and 1"):
        ranking.confidence_set(95)


def test_conclusions_after_pruning_say_what_they_cover():
    found = ms.select(CONTRACEPTION, ms.example("contraception"), "binomial", top=6)
    assert "6 models kept" in repr(found.importance())
    assert "6 models kept" in repr(found.average().full)
    assert "best 6 of 40" in found.average().summary()
    assert "best 6 of 40" in repr(found.confidence_set())


def test_significant_keeps_the_models_whose_terms_all_pass():
    found = ms.select("y ~ x*z + (1 | g)", clustered().assign(y=lambda d: d.y + d.x * d.z))
    expected = [fit.formula for fit in found if (fit.anova().p < 0.01).all()]
    view = found.significant(0.01)
    assert view.table.formula.tolist() == expected
    assert "x:z" not in view.best.formula
    assert (view.table.delta[0], view.table.weight.sum()) == pytest.approx((0, 1))
    assert "x:z" in found.significant(0.01, margins=False).best.formula


def test_only_a_selected_model_warns_of_selection(ranking):
    assert "allow for the search" in ranking.best.summary()
    assert "allow for the search" in ranking.summary()
    assert "ignore the selection" in ranking.summary(selection="ignore")
    assert "ignore the selection" in ranking.best.summary(selection="ignore")
    assert "ignore the selection" in ranking[1].summary()
    assert "ignore the selection" not in ms.fit("y ~ x", clustered()).summary()


def test_stability_resamples_clusters():
    found = ms.select("y ~ x + z + w + (1 | g)", clustered())
    stability = found.stability(100, n_jobs=1)
    assert stability.terms.loc[["x", "w", "(1 | g)"], "frequency"].tolist() == pytest.approx([1, 1, 1])
    assert 0.05 < stability.terms.loc["z", "frequency"] < 0.7
    assert stability.models.frequency.sum() == pytest.approx(1)
    # Resampling rows would give w, which is constant within groups, less than half this spread.
    assert stability.draws["w"].std() == pytest.approx(found.best.se["w"], rel=0.3)
    assert stability.intervals.loc["z", "lower"] <= 0 <= stability.intervals.loc["z", "upper"]
    pd.testing.assert_frame_equal(found.stability(10, n_jobs=2).draws, stability.draws.head(10))
    assert "g (25 levels)" in stability.summary()


def test_copies_of_a_cluster_are_new_clusters():
    data = clustered().assign(inner=lambda d: d.index % 2, crossed=lambda d: d.index % 8)
    problem = ms.select("y ~ x + (1 | g/inner)", data).problem
    sample = Resampler(problem, None).draw(np.random.default_rng(1)).design
    sizes = [set(np.bincount(sample.variables.group(group).codes)) for group in sample.formula.groups]
    assert sizes == [{8}, {4}]
    assert len(set(sample.variables["x"])) < sample.n == 200
    problem = ms.select("y ~ x + (1 | g) + (1 | crossed)", data).problem
    sample = Resampler(problem, None).draw(np.random.default_rng(1)).design
    cells = np.array([sample.variables.group(group).codes for group in sample.formula.groups])
    assert np.unique(cells, axis=1).shape[1] == 200


def test_frequency_weights_resample_the_people_they_count():
    data = pd.DataFrame({"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [300, 100, 100, 300]})
    found = ms.select("y ~ x", data, "binomial", weights="n")
    assert found.stability(60).draws["x"].std() == pytest.approx(found.best.se["x"], rel=0.3)


def test_a_reference_level_that_is_not_drawn_gives_no_contrast():
    data = clustered(groups=8).assign(f=lambda d: np.where(d.g == 0, "a", np.where(d.g % 2, "b", "c")))
    stability = ms.select("y ~ x + f + (1 | g)", data, keep=["f", "x"]).stability(20)
    missing = stability.draws.isna()
    assert missing["fb"].any()
    assert missing["fb"].equals(missing["(Intercept)"])
    assert not missing["x"].any()
    assert stability.intervals.loc["fb", "upper"] == np.inf


@pytest.mark.parametrize(("options", "message"), [({"n": 0}, "whole number"), ({"cluster": "distrct"}, "district")])
def test_stability_refuses_bad_options(ranking, options, message):
    with pytest.raises(ms.MixsiftError, match=message):
        ranking.stability(**options)


def test_a_cell_mean_is_not_averaged_with_a_contrast():
    average = ms.select("use ~ 0 + urban + livch + age", ms.example("contraception"), "binomial").average()
    assert average.coef.isna().to_dict() == {name: name.startswith("livch") for name in average.coef.index}


def test_views_of_a_ranking_keep_its_rule_for_degrees_of_freedom():
    ranking = ms.select("Reaction ~ Days + (1 | Subject)", ms.example("sleepstudy")).tested_by("kenward-roger")
    assert ranking.head(2).best.df_rule == ranking.confidence_set().best.df_rule == "kenward-roger"
