"""The row kernel of every family, with each of its sub-models."""

import itertools

import numba
import numpy as np
import pytest
from scipy import special, stats

from mixsift.families import elementary
from mixsift.families.choice import FAMILIES, bind
from mixsift.families.response import Response
from mixsift.families.rows import call_skew

NAMES = {
    f"{kind}({link})": family
    for kind, family in FAMILIES.items()
    for link in family.links[: 1 if "beta" in kind else None]
}
PLAIN = [(name, name.startswith("betabinomial")) for name in NAMES] + [
    (name, True) for name in NAMES if name.startswith("binomial")
]
MODELLED = [
    (name, "binomial" in name, parts, random)
    for name, family in NAMES.items()
    if name.endswith(f"({family.links[0]})")
    for size in range(len(family.sub_models))
    for parts in itertools.combinations(family.sub_models, size + 1)
    if not {"zi", "hurdle"} <= set(parts)
    for random in ((), *((part,) for part in parts if part != "nominal"))
    # Sub-models are written once, so few families try them. A series has its own derivatives in the dispersion.
    if family.kind == "ordinal"
    or (family.kind == "negbin" and (len(parts) > 1 or not random))
    or (family.kind in ("tweedie", "compois") and parts == random == ("disp",))
]
CASES = [(*each, (), ()) for each in PLAIN] + MODELLED


def every_outcome(name, with_trials=False, parts=(), random=()):
    """A family bound to one row for each possible outcome, or to a spread of them, and its φ."""
    kind = name.split("(")[0]
    y = np.arange({"binomial": 2, "ordinal": 4, "multinomial": 4}.get(kind, 900), dtype=float)
    if with_trials:
        y = np.column_stack([np.arange(8.0), 7 - np.arange(8.0)])
    if not FAMILIES[kind].discrete:
        y = np.r_[np.linspace(0.02, 0.98, 25), [0.0] if {"zi", "hurdle"} & set(parts) else FAMILIES[kind].masses]
    (family,) = bind(name, Response("y", y, has_hurdle="hurdle" in parts), search=False).values()
    family = family.modelling(parts, random)
    return family, np.r_[[-1.0, 0.2, 0.9][: family.n_thresholds], [0.8] * (len(family.extras) - family.n_thresholds)]


def central_difference(function, at, direction, step=1e-5):
    return (function(at + step * direction) - function(at - step * direction)) / (2 * step)


@numba.njit
def run_skew(address, out, leverage, result):
    call_skew(address, (out, leverage, result, 0, out.shape[1]))


@pytest.mark.parametrize("case", [each for each in CASES if NAMES[each[0]].discrete], ids=str)
@pytest.mark.parametrize("level", [-6.0, -0.7, 0.0, 1.9])
def test_probabilities_sum_to_one(case, level):
    family, phi = every_outcome(*case)
    eta = 0.3 * np.arange(family.n_channels)[:, None] / family.n_channels + np.zeros(len(family.y))
    eta[: len(family.logits)] += level
    assert np.exp(family.log_density(eta, family.to_extra(phi))).sum() == pytest.approx(1, abs=1e-11)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_derivatives_match_differences(case):
    family, phi = every_outcome(*case)
    size, n, rng = family.n_curved, len(family.y), np.random.default_rng(1)
    eta = rng.normal(size=(family.n_channels, n))
    eta[len(family.logits) :] *= 0.1
    out = family.derivatives(eta, phi)
    rows, columns = np.tril_indices(size)
    second = slice(1 + size, 1 + size + len(rows))
    hessian = family.curvatures(eta, family.to_extra(phi))[1]
    leverage, skew = rng.normal(size=(len(rows), n)), np.empty((size, n))
    run_skew(family.skew_kernel(), out.copy(), leverage, skew)
    by_slot = out[len(out) - len(family.slots) * second.stop :].reshape(-1, second.stop, n)
    slots = list(zip(family.slots, family.slot_indices(), by_slot, strict=True))
    close = {"rtol": 1e-6, "atol": 1e-6}
    for k in range(family.n_channels):
        change = central_difference(lambda at: family.derivatives(at, phi), eta, np.eye(len(eta))[:, [k]])
        if k >= size:
            exact = sum((slot.channel + j == k) * slot.sign * own for slot, j, own in slots if slot.channel >= 0)
            np.testing.assert_allclose(change[: second.stop], exact, **close)
            continue
        np.testing.assert_allclose(change[0], out[1 + k], **close)
        np.testing.assert_allclose(change[1 : 1 + size], hessian[k], **close)
        doubled = np.where(rows == columns, 1, 2)[:, None]
        np.testing.assert_allclose(0.5 * (doubled * leverage * change[second]).sum(axis=0), skew[k], **close)
    for k in range(len(phi)):
        change = central_difference(lambda at: family.derivatives(eta, at), phi, np.eye(len(phi))[k])
        exact = sum((slot.phi + j == k) * own for slot, j, own in slots if slot.phi >= 0)
        np.testing.assert_allclose(change[: second.stop], exact, **close)


@pytest.mark.parametrize("case", PLAIN, ids=str)
@pytest.mark.parametrize("level", [-200.0, -40.0, 40.0, 200.0])
def test_far_tails_stay_finite(case, level):
    family, phi = every_outcome(*case)
    assert np.isfinite(family.derivatives(np.full((family.n_channels, len(family.y)), level), phi)).all()


@pytest.mark.parametrize("name", ["negbin", "negbin1", "genpoisson"])
@pytest.mark.parametrize("phi", [0.0, 1e-7])
def test_overdispersed_families_reach_the_poisson_limit(name, phi):
    family, _ = every_outcome(name, False)
    density = family.log_density(np.full((1, 900), 2.0), family.to_extra(np.array([phi])))
    np.testing.assert_allclose(density, stats.poisson.logpmf(family.y, np.exp(2.0)), atol=1e-7)


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("dispersion", [0.002, 0.3, 4.0])
def test_tweedie_matches_its_compound_definition(power, dispersion):
    family, _ = every_outcome("tweedie")
    mean, y, number = 0.5, family.y[:-1, None], np.arange(1, 9000)
    count, shape = mean ** (2 - power) / (2 - power) / dispersion, (2 - power) / (power - 1)
    terms = stats.poisson.logpmf(number, count) + stats.gamma.logpdf(y, number * shape, scale=mean / count / shape)
    ours = family.log_density(np.full((1, 26), np.log(mean)), np.array([dispersion, power]))
    np.testing.assert_allclose(ours, [*special.logsumexp(terms, axis=1), -count], atol=1e-7)  # a has a floor of 1e-8.


@pytest.mark.parametrize("mean", [0.01, 4.0, 14.0, 60.0])
@pytest.mark.parametrize("dispersion", [0.05, 0.6, 1.0, 30.0])
def test_compois_has_its_mean_and_its_form(mean, dispersion):
    family, _ = every_outcome("compois")
    eta, extra = np.full((1, 900), np.log(mean)), np.array([dispersion])
    logs = family.log_density(eta, extra)
    assert np.exp(logs) @ family.y == pytest.approx(mean, rel=1e-8)
    assert np.exp(logs) @ (family.y - mean) ** 2 == pytest.approx(family.variance(eta, extra)[0, 0], rel=1e-7)
    np.testing.assert_allclose(np.diff(logs + special.gammaln(family.y + 1) / dispersion, 2), 0, atol=1e-8)


@pytest.mark.parametrize("dispersion", [0.01, 2.0, 500.0])
def test_negative_binomials_match_scipy(dispersion):
    mean = 30.0
    for name, shape in (("negbin", dispersion), ("negbin1", mean / dispersion)):
        family, _ = every_outcome(name, False)
        density = family.log_density(np.full((1, 900), np.log(mean)), np.array([dispersion]))
        np.testing.assert_allclose(density, stats.nbinom.logpmf(family.y, shape, shape / (shape + mean)), rtol=1e-10)


@pytest.mark.parametrize(
    ("ours", "reference", "points"),
    [
        (elementary.exp, np.exp, np.linspace(-700, 700, 20001)),
        (elementary.expm1, np.expm1, np.r_[np.geomspace(1e-30, 50, 5000), -np.geomspace(1e-30, 50, 5000)]),
        (elementary.log, np.log, np.r_[np.geomspace(1e-300, 1e300, 9000), np.linspace(0.5, 2, 9000)]),
        (elementary.log1p, np.log1p, np.r_[np.geomspace(1e-30, 1e9, 5000), -np.geomspace(1e-30, 0.9, 5000)]),
        (
            elementary.mills_ratio,
            lambda x: np.sqrt(np.pi / 2) * special.erfcx(x / np.sqrt(2)),
            np.r_[0, np.geomspace(1e-6, 1e6, 9000)],
        ),
    ],
)
def test_elementary_functions_match_to_the_last_digits(ours, reference, points):
    mapped = numba.njit(lambda xs: np.array([ours(x) for x in xs]))
    np.testing.assert_allclose(mapped(points), reference(points), rtol=2e-15)
