"""The posterior: its density, its agreement with maximum likelihood, and what a fit makes of it."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import mixsift as ms
from mixsift.backends.bayes.priors import Priors, parse_prior
from mixsift.backends.bayes.rows import Likelihood
from mixsift.backends.bayes.target import Target

az = pytest.importorskip("arviz")
pytest.importorskip("nutpie")

SLEEP = "Reaction ~ Days + (1 + Days | Subject)"
QUICK = ms.PyMC(draws=400)


@pytest.fixture(scope="module")
def sleep():
    return ms.fit(SLEEP, ms.example("sleepstudy"), backend="pymc")


@pytest.fixture(scope="module")
def simulated():
    rng, n = np.random.default_rng(1), 1200
    g, h, x, w = np.arange(n) % 60, rng.integers(12, size=n), rng.normal(size=n), rng.normal(size=n)
    eta = 0.3 + 0.5 * x + rng.normal(0, 0.7, 60)[g]
    latent = eta + rng.logistic(size=n)
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "x": x,
            "w": w,
            "side": w > 0,
            "normal": eta + rng.normal(0, 0.5, 60)[g] * x + rng.normal(0, 0.5, 12)[h] + rng.normal(size=n),
            "binary": (latent > 0).astype(int),
            "grade": np.digitize(latent, [-1, 0.3, 1.5]),
            "count": rng.poisson(np.exp(eta)),
            "spread": rng.negative_binomial(2, 2 / (2 + np.exp(eta + 1))),
        }
    )


def target_of(formula, data, family, priors=()):
    fit = ms.fit(formula, data, family, backend="laplace", reml=False)
    likelihood = Likelihood(fit.problem, fit.model)
    return Target(likelihood, Priors(likelihood, {key: parse_prior(text) for key, text in priors}), fit.estimate)


def jacobian(function, at):
    return np.array([(function(at + step) - function(at - step)) / 2e-5 for step in 1e-5 * np.eye(len(at))])


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("normal ~ x + (1 + x + w | g) + (1 + x || h)", "gaussian"),
        ("grade ~ x + (1 | g)", "ordinal"),
        ("grade ~ x + (1 + x | h)", "multinomial"),
        ("spread ~ x + offset(w / 9) + (1 | g)", "negbin"),
        ("normal ~ x + cs(1 + x + w | h) + disp(w + (1 | h))", "gaussian"),
        ("normal ~ x + diag(1 + x | h, hom = TRUE) + (1 | g) + disp(w + offset(x / 9))", "gaussian"),
        ("grade ~ x + (1 | g) + nominal(side) + disp(w)", "ordinal"),
    ],
)
def test_the_gradient_is_exact(simulated, formula, family):
    target = target_of(formula, simulated, family, [("x", "student_t(3, 1, 2)"), ("sd", "gamma(2, 3)")])
    evaluate = target.evaluator()
    at = np.random.default_rng(0).normal(size=target.size)
    expected = jacobian(evaluate, at)
    evaluate(at)
    np.testing.assert_allclose(evaluate.gradient, expected, atol=1e-5)


def test_the_density_is_the_stated_model_with_its_jacobian(simulated):
    data = simulated[:300]
    priors = {"(Intercept)": "cauchy(1, 2)", "x": "normal(0.2, 0.3)", "sigma": "exponential(2)"}
    priors |= {"sd": "half_student_t(3, 0.5)", "cor": "lkj(3)"}
    target = target_of("normal ~ x + (1 + x + w | h)", data, "gaussian", priors.items())

    def parameters(position):
        values = target.values_at(position[None])
        root = target.root(target.factors[0], values)[0]
        sds = np.linalg.norm(root, axis=1)
        correlations = (root @ root.T / np.outer(sds, sds))[np.tril_indices(3, -1)]
        return np.r_[target.priors.to_user @ values[0, :3], sds, correlations, values[0, 9:]]

    def by_hand(position):
        (a, b, sigma), sds, (r, s, t), effects = np.split(parameters(position), [3, 6, 9])
        correlation, u = np.array([[1, r, s], [r, 1, t], [s, t, 1]]), effects.reshape(3, 12).T
        mean = a + b * data.x + u[data.h, 0] + u[data.h, 1] * data.x + u[data.h, 2] * data.w
        total = stats.norm.logpdf(data.normal, mean, sigma).sum() + 2 * np.log(np.linalg.det(correlation))
        total += stats.multivariate_normal.logpdf(u, cov=correlation * np.outer(sds, sds)).sum()
        total += stats.cauchy.logpdf(a, 1, 2) + stats.norm.logpdf(b, 0.2, 0.3) + stats.expon.logpdf(sigma, scale=0.5)
        return total + stats.t.logpdf(sds, 3, scale=0.5).sum() + np.linalg.slogdet(jacobian(parameters, position))[1]

    evaluate = target.evaluator()
    gaps = [evaluate(at) - by_hand(at) for at in np.random.default_rng(0).normal(size=(4, target.size))]
    assert np.ptp(gaps) < 1e-5


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("normal", "gaussian"),
        ("binary", "binomial(cloglog)"),
        ("grade", "ordinal"),
        ("count", "poisson"),
        ("spread", "negbin"),
        ("spread", "negbin1"),
        ("spread", "genpoisson"),
    ],
)
def test_posterior_means_are_near_maximum_likelihood(simulated, response, family):
    formula = f"{response} ~ x + (1 | g)"
    ml, fit = (ms.fit(formula, simulated, family, backend=each, reml=False) for each in ("laplace", QUICK))
    expected = np.r_[ml.coef, ml.estimate.extra, ml.random_sd]
    assert (np.abs(fit.draws.mean() - expected) < 0.5 * fit.draws.std()).all()
    np.testing.assert_allclose(fit.se, ml.se, rtol=0.2)
    assert fit.loglik == pytest.approx(ml.loglik)


def test_the_nominal_injection_model_is_near_maximum_likelihood():
    formula, data = "inject ~ region + race + sex + (1 + race | site)", ms.example("inject")
    ml, fit = (ms.fit(formula, data, "multinomial", backend=each) for each in ("laplace", QUICK))
    assert (np.abs(fit.coef - ml.coef) < 0.5 * fit.se).all()
    assert sum(name.startswith("cor(") for name in fit.draws) == len(ml.likelihood.logits)


def test_strong_crossed_effects_need_no_second_run():
    rng, (a, b) = np.random.default_rng(0), np.divmod(np.arange(400), 20)
    data = {"a": a, "b": b, "y": 5 * rng.normal(size=20)[a] + 5 * rng.normal(size=20)[b] + rng.normal(size=400)}
    ml, fit = (ms.fit("y ~ (1 | a) + (1 | b)", data, backend=each) for each in ("laplace", "pymc"))
    assert len(fit.draws) == 2000
    np.testing.assert_allclose(fit.se, ml.se, rtol=0.2)
    np.testing.assert_allclose(fit.random_sd, ml.random_sd, rtol=0.15)


def test_default_priors_do_not_mind_units_or_origins(simulated):
    data = simulated.assign(year=2000 + simulated.x, big=1e6 + 1e3 * simulated.normal)
    ml, fit = (ms.fit("big ~ year * side + (1 | g)", data, backend=each) for each in ("laplace", QUICK))
    assert (np.abs(fit.coef - ml.coef) < 0.25 * fit.se).all()


def test_idata_has_the_users_names_and_units(sleep):
    posterior = sleep.idata.posterior
    assert type(sleep.idata).__name__ == ("InferenceData" if az.__version__ < "1" else "DataTree")
    assert float(posterior["Days"].mean()) == pytest.approx(sleep.coef["Days"])
    assert float(posterior["sd(Subject|Days)"].mean()) == pytest.approx(sleep.random_sd["Subject|Days"])
    assert "cor(Subject|(Intercept), Days)" in az.summary(sleep.idata).index
    effects = sleep.ranef().set_index(["term", "level"])
    assert float(posterior["Subject|Days"].sel(Subject="308").mean()) == pytest.approx(effects.estimate["Days", "308"])
    assert posterior["Days"].size == 2000
    assert sleep.diagnostics["ess"] >= 400


def test_intervals_and_predictions_come_from_the_draws(sleep):
    draws, new = sleep.draws, pd.DataFrame({"Days": [4, 4], "Subject": [308, 1]})
    np.testing.assert_allclose(sleep.confint(0.9).loc["sigma"], draws["sigma"].quantile([0.05, 0.95]))
    np.testing.assert_allclose(sleep.tidy().loc["Days", ["lower", "upper"]], draws["Days"].quantile([0.025, 0.975]))
    typical = draws["(Intercept)"] + 4 * draws["Days"]
    band = sleep.predict(new, interval="confidence")
    np.testing.assert_allclose(band.loc[1, ["lower", "upper"]], typical.quantile([0.025, 0.975]))
    assert band.estimate[0] > band.upper[1]
    a, b, r = (draws[name] for name in ("sd(Subject|(Intercept))", "sd(Subject|Days)", draws.columns[-1]))
    variance = typical.var() + (draws["sigma"] ** 2 + a**2 + 16 * b**2 + 8 * r * a * b).mean()
    assert sleep.predict(new, interval="prediction").se[1] == pytest.approx(variance**0.5, rel=0.03)


def test_a_predicted_probability_is_its_posterior_mean(simulated):
    fit = ms.fit("binary ~ x", simulated[:40], backend=QUICK)
    expected = expit(fit.draws["(Intercept)"] + 3 * fit.draws["x"]).mean()
    assert fit.predict({"x": [3.0]}).item() == pytest.approx(expected)


def test_a_seed_repeats_a_run(simulated):
    first, again, other = (
        ms.fit("binary ~ x + (1 | g)", simulated, backend=ms.PyMC(draws=200, seed=seed)).draws for seed in (3, 3, 4)
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_priors_are_shown_and_can_be_overridden(sleep):
    assert "lkj(2)" in str(sleep.summary())
    backend = ms.PyMC(draws=400, priors={"Days": "normal(0, 0.01)"})
    fit = ms.fit("Reaction ~ Days + (1 | Subject)", ms.example("sleepstudy"), backend=backend)
    assert fit.priors["Days"] == "normal(0, 0.01)"
    assert fit.se["Days"] == pytest.approx(0.01, rel=0.15)


def test_a_saved_posterior_keeps_its_draws(sleep, tmp_path):
    sleep.save(tmp_path / "fit.mixsift")
    loaded = ms.load(tmp_path / "fit.mixsift")
    assert loaded.draws.equals(sleep.draws)
    assert loaded.ranef().equals(sleep.ranef())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"Dayz": "normal(0, 1)"}}, "Did you mean 'Days'"),
        ({"priors": {"Days": "lkj(1)"}}, "cannot be the prior of Days"),
        ({"priors": {"Days": "normal(0)"}}, r"normal\(mu, sigma\)"),
        ({"priors": {"sd": "half_normal(-1)"}}, "above 0"),
        ({"leave_out": "Days"}, "unit to leave out"),
        ({"chains": 0}, "chains must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ms.MixsiftError, match=message):
        ms.fit(SLEEP, ms.example("sleepstudy"), backend=ms.PyMC(**options))


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    with pytest.raises(ms.MixsiftError, match=r'pip install ".\[bayes\]"'):
        ms.fit(SLEEP, ms.example("sleepstudy"), backend="pymc")


def test_a_variance_that_runs_away_is_sampled_as_its_error_advises(tmp_path):
    g = np.arange(240) % 40
    data = {"g": g, "y": np.r_[1, g[1:] % 2]}
    with pytest.raises(ms.MixsiftError, match="backend='pymc'"):
        ms.fit("y ~ (1 | g)", data, backend="laplace")
    fit = ms.fit("y ~ (1 | g)", data, backend=ms.PyMC(draws=400, refits=0))
    fit.save(tmp_path / "fit.mixsift")
    assert fit.status == "separated"
    assert np.isnan(fit.loglik)
    assert 5 < fit.random_sd.item() < 12
    assert "only the prior bounds" in " ".join(str(ms.load(tmp_path / "fit.mixsift").summary()).split())
