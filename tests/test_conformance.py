"""What every backend must do. Each is checked on the cases that it claims, and must refuse the others."""

import importlib.util
import pickle
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import mixsift as ms
from mixsift.api import toolkit
from mixsift.model.estimate import STATUSES


def documented_backend():
    page = Path(__file__).parent.parent.joinpath("docs", "backends.md").read_text(encoding="utf-8")
    source = re.search(r"```python\n(import numpy.*?)\nranking = ", page, re.DOTALL)[1]
    namespace = {"ms": ms, "__name__": "manual"}
    exec(source, namespace)
    return namespace["LeastSquares"]()


def simulated():
    random, n = np.random.default_rng(5), 400
    g = np.arange(n) % 10
    x, noise = random.normal(size=n), random.logistic(size=n)
    eta = 0.8 * x + 0.6 * random.normal(size=10)[g]
    columns = {
        "x": 50 + 20 * x,
        "time": random.uniform(1, 2, n),
        "g": g,
        "normal": 10 + 3 * (eta + random.normal(size=n)),
        "event": eta + noise > 0,
        "grade": np.digitize(eta + noise, [-1, 1]),
        "count": random.negative_binomial(2, 2 / (2 + np.exp(1 + 0.5 * eta))),
    }
    return pd.DataFrame(columns)


DATA = simulated()
CASES = {
    "linear": ("normal ~ x + offset(time)", "gaussian"),
    "linear mixed": ("normal ~ x + (1 | g)", "gaussian"),
    "binary mixed": ("event ~ x + (1 | g)", "binomial(probit)"),
    "ordinal": ("grade ~ x", "ordinal"),
    "nominal": ("grade ~ x", "multinomial"),
    "counts": ("count ~ x + offset(log(time))", "negbin"),
}


class Contract(NamedTuple):
    backend: object
    refuses: tuple = ()
    needs: str = "mixsift"
    samples: bool = False


BACKENDS = {
    "auto": Contract("auto"),
    "laplace": Contract("laplace"),
    "quadrature": Contract("quadrature"),
    "propagation": Contract("propagation"),
    "statsmodels": Contract("statsmodels", ("binary mixed",), "statsmodels"),
    "pymc": Contract("pymc", needs="nutpie", samples=True),
    "documented": Contract(documented_backend(), tuple(case for case in CASES if case != "linear")),
}
CLAIMS = [(name, case) for name, each in BACKENDS.items() for case in CASES if case not in each.refuses]


def installed(name):
    if not importlib.util.find_spec(BACKENDS[name].needs):
        pytest.skip(f"{BACKENDS[name].needs} is not installed.")
    return BACKENDS[name]


class Search(NamedTuple):
    contract: Contract
    ranking: ms.Selection
    laplace: ms.Selection


@pytest.fixture(scope="module", params=CLAIMS, ids="-".join)
def search(request):
    contract, (formula, family) = installed(request.param[0]), CASES[request.param[1]]
    return Search(contract, *(ms.select(formula, DATA, family, backend=each) for each in (contract.backend, "laplace")))


def test_every_named_backend_is_covered():
    assert set(toolkit.BACKENDS) <= set(BACKENDS)


@pytest.mark.parametrize(("name", "case"), [(name, case) for name, each in BACKENDS.items() for case in each.refuses])
def test_other_models_are_refused(name, case):
    with pytest.raises(ms.MixsiftError):
        ms.select(CASES[case][0], DATA, CASES[case][1], backend=installed(name).backend)


def test_the_table_ranks_the_same_candidates(search):
    ranking, table = search.ranking, search.ranking.table
    both = table.merge(search.laplace.table, on=["formula", "family", "n_params"])
    assert len(both) == len(table) == len(search.laplace)
    assert set(table.status) <= set(STATUSES) - {"failed"}
    assert table[ranking.criterion].is_monotonic_increasing
    assert table.weight.sum() == pytest.approx(1)
    assert ranking.best.formula == search.laplace.best.formula
    if not search.contract.samples:
        np.testing.assert_allclose(both.loglik_x, both.loglik_y, atol=0.05, rtol=0)


def test_estimates_are_in_the_users_names_and_units(search):
    fit, reference = search.ranking.best, search.laplace.best
    slack = 0.5 if search.contract.samples else 0.01
    assert list(fit.coef.index) == list(reference.coef.index)
    assert list(fit.random_sd.index) == list(reference.random_sd.index)
    assert fit.estimate.vcov.shape == reference.estimate.vcov.shape
    np.testing.assert_allclose((fit.coef - reference.coef) / reference.se, 0, atol=slack)
    np.testing.assert_allclose(fit.se, reference.se, rtol=slack)
    np.testing.assert_allclose(fit.random_sd, reference.random_sd, rtol=slack)
    np.testing.assert_allclose(fit.estimate.extra, reference.estimate.extra, rtol=slack / 5)
    np.testing.assert_allclose(fit.predict(DATA.head()), reference.predict(DATA.head()), rtol=slack / 2)


def test_a_row_is_its_formula_fitted_alone(search):
    ranking, samples = search.ranking, search.contract.samples
    row = ranking.table.iloc[1]
    alone = ms.fit(row.formula, DATA, row.family, backend=ranking.plan.backend, reml=False)
    assert alone.n_params == row.n_params
    assert alone.loglik == pytest.approx(row.loglik, abs=1 if samples else 1e-3)
    np.testing.assert_allclose((alone.coef - ranking[1].coef) / alone.se, 0, atol=0.25 if samples else 1e-3)


def test_a_worker_gives_the_same_scores(search):
    import cloudpickle

    ranking = search.ranking
    problem, backend = pickle.loads(cloudpickle.dumps((ranking.problem, ranking.plan.backend)))
    fitter = backend.prepare(problem)
    assert fitter.method == ranking.method
    assert fitter.score(ranking.models[-1:])[0].loglik == pytest.approx(ranking.table.loglik.iloc[-1], abs=1e-4)


def test_conclusions_and_summaries_work(search):
    ranking = search.ranking
    assert ranking.importance().loc["x", "importance"] > 0.99
    np.testing.assert_allclose(ranking.average().coef, ranking.best.coef, rtol=0.05)
    assert ranking.method in ranking.summary()
