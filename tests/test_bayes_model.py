"""The PyMC model: it has the compiled density's posterior, and it is a model that PyMC's users can work with."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import mixsift as ms
from mixsift.backends.bayes.names import Names
from mixsift.backends.bayes.priors import Priors, given_priors
from mixsift.backends.bayes.rows import Likelihood
from mixsift.backends.bayes.target import Target
from mixsift.families.choice import FAMILIES

az, pm, pytensor = (pytest.importorskip(name) for name in ("arviz", "pymc", "pytensor"))
pytest.importorskip("nutpie")


@pytest.fixture(autouse=True)
def without_a_compiler():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def simulated(n=120):
    rng = np.random.default_rng(5)
    g, h, x, w = np.arange(n) % 5, rng.integers(3, size=n), rng.normal(2, 1, n), rng.normal(size=n)
    eta = 0.4 * (x - 2) + rng.normal(0, 0.5, 5)[g]
    latent, amount = eta + rng.logistic(size=n), rng.gamma(3, np.exp(eta) / 3)
    share, kept = rng.beta(3 * np.exp(eta), 3), rng.random(n) < 0.7
    hits, count = rng.binomial(8, share), rng.negative_binomial(3, 3 / (3 + np.exp(eta + 1)))
    columns = {"g": g, "h": h, "x": x, "w": w, "side": w > 0, "times": rng.integers(1, 3, n), "share": share}
    columns |= {"normal": eta + rng.standard_t(4, n), "binary": latent > 0, "grade": np.digitize(latent, [-1, 0, 1])}
    columns |= {"hits": hits, "misses": 8 - hits, "count": count, "amount": amount, "sparse": count * kept}
    return pd.DataFrame(columns | {"spent": amount * kept, "slider": np.where(kept, share, latent > 0)})


DATA = simulated()
RESPONSES = {
    "gaussian": "normal",
    "student": "normal",
    "lognormal": "amount",
    "gamma": "amount",
    "tweedie": "spent",
    "beta": "share",
    "ordbeta": "slider",
    "binomial": "cbind(hits, misses)",
    "betabinomial": "cbind(hits, misses)",
    "ordinal": "grade",
    "multinomial": "grade",
}
GIVEN = {"(Intercept)": "cauchy(1, 2)", "x": "student_t(4, 0.2, 0.3)", "sigma": "gamma(2, 2)", "cor": "lkj(3)"}
GIVEN |= {"sd": "half_student_t(3, 0.5)", "sd(g|x)": "normal(0.3, 1)", "sd(g|w)": "exponential(2)"}
TERMS = [
    ("normal ~ x + (1 + x + w | g)", "gaussian", {"priors": GIVEN, "weights": "times"}),
    ("normal ~ 0 + x + offset(w) + (1 + x || g) + (1 | h)", "gaussian", {}),
    ("normal ~ x + cs(1 + x + w | g) + disp(w + (1 | h))", "gaussian", {}),
    ("normal ~ x + diag(1 + w | g, hom = TRUE) + disp(w + offset(x / 9))", "gaussian", {}),
    ("binary ~ I(x / 2) + (1 | g)", "binomial(cloglog)", {"weights": "times"}),
    ("grade ~ x + (1 | h) + nominal(side) + disp(w)", "ordinal(probit)", {}),
    ("grade ~ x", "ordinal", {"priors": {"1|2": "student_t(3, 1, 2)"}}),
    ("grade ~ x + (1 | h)", "multinomial", {"correlated_logits": True}),
    ("sparse ~ x + (1 | h) + zi(w + (1 | h)) + disp(side)", "negbin", {}),
    ("sparse ~ x + hurdle(w)", "poisson", {}),
    ("spent ~ x + (1 | h) + hurdle(w)", "lognormal", {}),
    ("spent ~ zi(1)", "tweedie", {}),
    ("cbind(hits, misses) ~ x + zi(1)", "binomial(loglog)", {}),
    ("amount ~ x", "gaussian(log)", {}),
    ("normal ~ ar1(0 + factor(h) | g)", "gaussian", {}),
]


def jacobian(function, at):
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))])


def gaps_between_engines(formula, family, priors=None, **options):
    """At a few points, the difference of the two log densities, each as a density of the reported parameters."""
    fit = ms.fit(formula, DATA, family, backend="laplace", reml=False, **options)
    likelihood, names = Likelihood(fit.problem, fit.model), Names(fit.problem, fit.model)
    target = Target(likelihood, Priors(likelihood, given_priors(fit.problem, priors)), fit.estimate)
    model = ms.pymc_model(formula, DATA, family, priors=priors, **options)
    effects = [name for factor in likelihood.factors for index in factor.blocks for name in names.effects[index]]
    scalars = [*names.coefficients, *names.extra, *(name for block in names.sds for name in block)]
    scalars += [name for pairs in names.correlations for name in pairs.values()]

    def by_kernel(position):
        draws = target.draws_at(position[None], {})
        return np.r_[np.ravel(list(draws.named(fit.problem, fit.model).values())), draws.effects[0]]

    outputs = model.replace_rvs_by_values([model[name] for name in scalars + effects])
    values, height = (
        pytensor.function(model.value_vars, each, on_unused_input="ignore") for each in (outputs, model.logp())
    )
    start = model.initial_point()
    shapes = [start[each.name].shape for each in model.value_vars]
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes])
    assert ends[-1] == target.size

    def unpacked(point):
        return [each.reshape(shape) for each, shape in zip(np.split(point, ends[:-1]), shapes, strict=True)]

    def by_pymc(point):
        return np.concatenate([np.ravel(each) for each in values(*unpacked(point))])

    def log_volume(slopes):
        return np.log(np.linalg.svd(slopes, compute_uv=False)).sum()

    rng, gaps = np.random.default_rng(0), []
    point = np.concatenate([start[each.name].ravel() for each in model.value_vars]) + rng.normal(0, 0.1, ends[-1])
    for position in rng.normal(0, 0.7, (2, target.size)):
        wanted = by_kernel(position)
        point = least_squares(lambda at, wanted=wanted: by_pymc(at) - wanted, point, xtol=1e-13, gtol=1e-13).x
        np.testing.assert_allclose(by_pymc(point), wanted, atol=1e-6)
        ours = target.evaluator()(position) - log_volume(jacobian(by_kernel, position))
        gaps.append(ours - height(*unpacked(point)) + log_volume(jacobian(by_pymc, point)))
    return np.array(gaps)


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_engines_have_one_density_in_every_family(kind):
    assert np.ptp(gaps_between_engines(f"{RESPONSES.get(kind, 'count')} ~ x", kind)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("formula", "family", "options"), TERMS)
def test_the_engines_have_one_density_for_every_kind_of_term(formula, family, options):
    assert np.ptp(gaps_between_engines(formula, family, **options)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family"), [("grade ~ x + (1 + x | g)", "ordinal"), ("sparse ~ I(x / 2) + zi(1 + (1 | g))", "poisson")]
)
def test_the_model_has_the_names_of_idata_and_arviz_plots_its_predictions(formula, family, monkeypatch):
    monkeypatch.setattr("mixsift.backends.bayes.inference_data._PRIOR_DRAWS", 60)
    fit = ms.fit(formula, DATA, family, backend=ms.PyMC(draws=200, refits=0, priors={"sd": "half_normal(1)"}))
    idata, response = fit.inference_data(prior=True), formula.split()[0]
    for name, drawn in idata.posterior.data_vars.items():
        assert idata.prior[name].dims == drawn.dims
    observed, predicted = idata.observed_data[response], idata.posterior_predictive[response]
    assert float((predicted == 0).mean()) == pytest.approx(float((observed == 0).mean()), abs=0.03)
    assert float(predicted.mean()) == pytest.approx(float(observed.mean()), rel=0.05)
    assert idata.prior_predictive[response].shape == (1, 60, len(DATA))
    assert float(idata.prior["sd(g|x)" if family == "ordinal" else "sd(zi:g|(Intercept))"].mean()) == pytest.approx(
        0.8, abs=0.25
    )
    az.plot_ppc(idata, num_pp_samples=3) if az.__version__ < "1" else az.plot_ppc_rootogram(idata)


def test_the_data_can_be_replaced():
    with ms.pymc_model("normal ~ x", DATA) as model:
        pm.set_data(
            {"mean design": [[1.0, 0.0], [1.0, 100.0]], "normal observed": [0.0, 0.0]}, coords={"row_label": [0, 1]}
        )
    drawn = pm.draw(pm.do(model, {"(Intercept)": 1.0, "x": 2.0, "sigma": 1e-6})["normal"])
    np.testing.assert_allclose(drawn, [1, 201], atol=1e-4)


def test_a_family_without_a_pymc_model_is_refused_by_name():
    with pytest.raises(ms.MixsiftError, match="no PyMC model for the compois family with so many large counts"):
        ms.pymc_model("I(count * 10000) ~ x", DATA, "compois")
