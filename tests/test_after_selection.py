"""The winner's tests and intervals allow for the search. All data are simulated."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mixsift as ms
from benchmarks import after_selection as benchmark
from mixsift.selection.conclusions import rivals

FORMULA = "y ~ a*b + c + f + (1 | g)"


def study(seed=6, n=160, columns="abc"):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, len(columns))) + rng.normal(size=(n, 1)), columns=list(columns))
    data = data.assign(f=np.resize(list("pqr"), n), g=np.arange(n) * 16 // n)
    mean = 0.25 * data.a + 0.2 * data.c + 0.5 * (data.f == "q") + rng.normal(size=16)[data.g]
    return data.assign(y=mean + rng.normal(size=n))


def search(formula=FORMULA, data=None, family="gaussian", **options):
    return ms.select(formula, study() if data is None else data, family, n_jobs=1, **options)


def assert_wider(table, plain):
    known = plain.lower.notna()
    table, plain = table[known], plain[known]
    assert np.isfinite(table[["lower", "upper"]]).all(axis=None)
    assert (table.lower <= plain.lower + 1e-9).all()
    assert (table.upper >= plain.upper - 1e-9).all()
    assert (table.upper - table.lower > plain.upper - plain.lower + 1e-4).any()


@pytest.fixture(scope="module")
def ranking():
    return search()


def test_one_term_has_the_exact_truncated_t_test():
    data = study().assign(y=lambda d: d.y - 0.25 * d.a)
    best = search("y ~ a", data).best
    plain, n = best.tidy(selection="ignore").loc["a"], len(data)
    least = np.sqrt((n - 2) * np.expm1(2 / n))  # The t at which AIC is indifferent.
    assert best.tidy().p["a"] == pytest.approx(plain.p / (2 * stats.t.sf(least, n - 2)), rel=0.01)


@pytest.mark.parametrize("options", [{}, {"criterion": "bic", "marginality": False}, {"max_terms": 2}])
def test_gaps_are_where_another_search_has_another_winner(options):
    data = study().assign(y=lambda d: d.y - d.groupby("g").y.transform("mean"))
    best = search("y ~ a*b + c + f", data, **options).best
    matrix, table = best.problem.design.matrix(best.problem.columns(best.model)), best.tidy()
    weights, se = np.eye(len(table))[1], table.se.iloc[1]
    gaps, move = best.search.gaps(weights, table.df.iloc[1]), weights @ np.linalg.pinv(matrix)
    outcomes = set()
    for shift in se * np.arange(-7, 4.0):
        if np.abs(gaps - shift).min() > 0.15 * se:
            wins = (
                search("y ~ a*b + c + f", data.assign(y=data.y + shift * move / (move @ move)), **options).best.formula
                == best.formula
            )
            assert wins != ((gaps[:, 0] < shift) & (shift < gaps[:, 1])).any()
            outcomes.add(wins)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, **how: fit.tidy(**how),
        lambda fit, **how: fit.standardised(**how),
        lambda fit, **how: fit.confint(**how),
        lambda fit, **how: fit.confint(method="profile", terms=list(fit.names[1:]), **how),
        lambda fit, **how: fit.contrast("c", **how),
        lambda fit, **how: fit.contrast("f", adjust="bonferroni", **how),
        lambda fit, **how: fit.marginal_means("c", at={"c": [-9, 9]}, **how),
    ],
)
def test_every_call_is_adjusted_unless_told_not_to(ranking, call):
    assert_wider(call(ranking.best), call(ranking.best, selection="ignore"))


def test_p_values_agree_with_intervals_and_with_anova(ranking):
    best, table = ranking.best, ranking.best.tidy()
    assert best.anova().p["a"] == pytest.approx(table.p["a"], rel=1e-3)
    assert best.anova().p["f"] > best.anova(selection="ignore").p["f"]
    assert best.tidy(1 - table.p["a"]).lower["a"] == pytest.approx(0, abs=1e-4)


def test_who_keeps_plain_tests(ranking):
    plain = ranking.best.tidy(selection="ignore")
    pd.testing.assert_frame_equal(plain, ms.fit(ranking.best.formula, study()).tidy(), rtol=1e-4)
    pd.testing.assert_frame_equal(plain, search(selection="ignore").best.tidy())
    assert ranking.confidence_set().best.search
    assert not (ranking[1].search)
    assert not (ranking.significant().best.search)
    assert "truncated" in ranking._methods()
    with pytest.raises(ms.MixsiftError, match="selection"):
        ranking.best.tidy(selection="none")


def test_a_kept_treatment_loses_next_to_nothing():
    best = search("y ~ t + a + b + c + (1 | g)", study().assign(t=np.arange(160) % 2), keep=["t"]).best
    row, plain = best.tidy().loc["t"], best.tidy(selection="ignore").loc["t"]
    assert row.upper - row.lower < 1.03 * (plain.upper - plain.lower)


def test_pruning_saving_and_pickling_change_nothing(ranking, tmp_path):
    expected = ranking.best.tidy()
    ranking.save(tmp_path / "ranking.mixsift")
    ranking.best.save(tmp_path / "fit.mixsift")
    loaded = [ms.load(tmp_path / "ranking.mixsift").best, ms.load(tmp_path / "fit.mixsift")]
    for fit in [search(top=1).best, pickle.loads(pickle.dumps(ranking.best)), *loaded]:
        pd.testing.assert_frame_equal(fit.tidy(), expected, rtol=1e-3)


def test_a_list_of_formulas_is_a_search_too(ranking, tmp_path):
    search(list(ranking.table.formula), top=1).save(tmp_path / "ranking.mixsift")
    limits = ms.load(tmp_path / "ranking.mixsift").best.tidy()[["lower", "upper"]]
    assert_wider(limits, ranking.best.tidy(selection="ignore"))
    np.testing.assert_allclose(limits, ranking.best.tidy()[["lower", "upper"]], atol=0.02)


@pytest.mark.parametrize("options", [{}, {"max_terms": 3}])
def test_following_rivals_finds_what_listing_them_does(monkeypatch, options):
    data, tables = study(columns="abcdehijkl"), []
    for most in (0, 10**6):
        monkeypatch.setattr(rivals, "_ALL_UP_TO", most)
        tables.append(search("y ~ a + b + c + d + e + h + i + j + k + l", data, top=1, **options).best.tidy())
    pd.testing.assert_frame_equal(*tables, atol=0.003)


def test_units_and_the_order_of_terms_change_nothing(ranking):
    other = search("y ~ f + c + b*a + (1 | g)", study().assign(c=lambda d: 1e6 * d.c + 1e8)).best
    pd.testing.assert_series_equal(other.anova().p.sort_index(), ranking.best.anova().p.sort_index(), rtol=1e-3)


def test_dropped_groups_still_count():
    rng = np.random.default_rng(1)
    g = np.arange(200) // 10
    w = rng.normal(size=20)[g]
    data = {"y": 0.8 * w + 0.25 * rng.normal(size=20)[g] + rng.normal(size=200), "w": w, "g": g}
    best = search("y ~ w + (1 | g)", data, criterion="bic", keep=["w"]).best
    assert best.formula == "y ~ w"
    assert "levels of g" in best.search.description
    pd.testing.assert_frame_equal(
        best.confint(terms="w"), ms.fit("y ~ w + (1 | g)", data).confint(terms="w"), rtol=1e-3
    )


def test_an_aliased_fullest_model_has_its_approximation():
    best = search("y ~ a + b + c + total", study().assign(total=lambda d: d.a + d.b + d.c)).best
    assert best.search.knows_gaps
    assert_wider(best.tidy(), best.tidy(selection="ignore"))


def test_a_separated_term_does_not_spoil_the_rest():
    data = study().assign(y=lambda d: 1 * (d.y > 0.3), rare="usual")
    data.loc[data.index[data.y == 1][0], "rare"] = "a few"
    best = search("y ~ a + b + c + rare", data, "binomial", criterion="bic").best
    assert "rare" not in best.formula
    assert best.search.knows_gaps
    assert_wider(best.tidy(), best.tidy(selection="ignore"))


def test_too_many_predictors_get_bonferronis_bound():
    data = study(n=12, columns="abcdehijklmnop")
    ranking = search("y ~ " + " + ".join(data.columns[:14]), data, max_terms=1)
    table, plain = ranking.best.tidy(), ranking.best.tidy(selection="ignore")
    np.testing.assert_allclose(table.p, np.minimum(plain.p * len(ranking) * len(table), 1))
    assert_wider(table, plain)
    assert "Bonferroni" in ranking.best.summary()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("level ~ a + c + f + nominal(a + c)", "ordinal"),
        ("level ~ a + b + c + f", "multinomial"),
        ("spread ~ a + c + disp(a + b)", "gaussian"),
        ("count ~ a + c + zi(a + b)", "poisson"),
        ("count ~ a + c + hurdle(a + b)", "poisson"),
        ("y ~ a + b + c + repeated(visit | g, 'cs')", "gaussian"),
        ("y ~ 0 + f + a + s(c) + (1 | g)", "gaussian"),
    ],
)
def test_other_shapes_of_model(formula, family):
    data, rng = study(), np.random.default_rng(0)
    counts = rng.poisson(np.exp(1 + 0.1 * data.a)) * (rng.logistic(size=160) < 1 + 0.5 * data.b)
    data = data.assign(level=np.digitize(data.y, [-0.5, 0.7]), spread=data.y * np.exp(0.15 * data.b), count=counts)
    best = search(formula, data.assign(visit=np.arange(160) % 10), family).best
    assert best.search.knows_gaps
    assert_wider(best.tidy(), best.tidy(selection="ignore"))
    assert (best.anova().p >= best.anova(selection="ignore").p * (1 - 1e-9)).all()


def test_pooled_intervals_hold_the_fullest_models():
    ranking = search("y ~ a + b + c + (1 | g)", criterion="bic")
    fullest = ms.fit("y ~ a + b + c + (1 | g)", study()).tidy()
    for table in (ranking.average(n_jobs=1).full, ranking.stability(5, n_jobs=1).intervals):
        assert (table.lower <= fullest.lower + 1e-4).all()
        assert (table.upper >= fullest.upper - 1e-4).all()


def test_with_few_rows_the_fullest_model_gives_the_variance():
    formula, data = "y ~ a + b + c + d + e + h + i + j", study(n=16, columns="abcdehij")
    best, fullest = search(formula, data).best, ms.fit(formula, data)
    plain = best.tidy(selection="ignore")
    se, df = best.search.errors(np.eye(len(plain)), plain.se.to_numpy(), plain.df.to_numpy())
    np.testing.assert_allclose(se, plain.se * fullest.sigma / best.refit(reml=True).sigma)
    assert (df == 16 - 9).all()


@pytest.mark.slow
def test_a_slice_of_the_benchmark():
    rows = benchmark.table_of(benchmark.simulate(["gaussian"], 40, copies=30, average_every=0, stability_every=0))
    means = rows.groupby("measure").value.mean()
    assert means["false positives"] < 0.15 < 0.3 < means["plain false positives"]
    assert means["coverage"] > 0.92
    assert means["infinite limits"] == 0
