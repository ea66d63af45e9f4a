"""A seeded campaign of hard random problems, each checked against peers and against itself.

    python benchmarks/campaign.py [COUNT] [FIRST_SEED] [--wider]

`--wider` draws from the skewed, bounded and heavy-tailed families, and adds sub-models.
It prints each fault and the counts, and exits 1 if there was a fault. The comparisons with glmm and
statsmodels are made when those packages are installed.
"""

import collections
import importlib.util
import itertools
import re
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import mixsift as ms
from mixsift.families.choice import FAMILIES as KNOWN

TOLERANCE = 2e-3
LINKS = ("logit", "probit", "cloglog")
FAMILIES = [
    *["gaussian"] * 4,
    *(f"{kind}({link})" for kind in ("binomial", "ordinal") for link in LINKS),
    *["binomial(logit)", "multinomial", "multinomial", "poisson", "poisson", "negbin", "negbin1", "genpoisson"],
]
WIDER = [
    *["student"] * 2,
    *["gamma", "lognormal", "gaussian", "gaussian(log)", "beta", "beta(loglog)", "ordbeta", "betabinomial"],
    *["tweedie", "compois", "poisson", "poisson", "negbin", "negbin1", "genpoisson", "binomial(loglog)"],
]
INSIDE_SUB_MODEL = ["1", "x1", "f", "1 + (1 | g)"]
STRUCTURES = [
    "",
    *["(1 | g)", "(1 + x1 | g)"] * 2,
    "(1 + x1 || g)",
    "(0 + x1 | g)",
    "(1 + x1 + x2 | g)",
    "(1 | g/k)",
    "(1 | g) + (1 | h)",
    "(1 + x1 | g) + (1 | h)",
]
HARDSHIPS = [
    "none",
    "zero variance",
    "perfect correlation",
    "rare events",
    "separation",
    "groups of one row",
    "near-collinear",
    "badly scaled",
    "huge counts",
    "as many parameters as rows",
]


class Problem(NamedTuple):
    data: pd.DataFrame
    formula: str
    family: str
    hardship: str


def draw(seed, wider=False):
    """A simulated problem."""
    rng = np.random.default_rng([10 + wider, seed])
    family, bars, hardship = (str(rng.choice(each)) for each in (WIDER if wider else FAMILIES, STRUCTURES, HARDSHIPS))
    groups = int(rng.choice([4, 8, 20, 60]))
    sizes = 1 + rng.poisson(rng.choice([2, 6, 25]) * rng.gamma(2, 0.5, groups))
    if hardship == "groups of one row":
        sizes[rng.random(groups) < 0.6] = 1
    if hardship == "as many parameters as rows":
        groups, sizes = 3, rng.integers(2, 5, 3)
    g = np.repeat(np.arange(groups), sizes)
    n = len(g)
    h, k, level = rng.integers(6, size=n), rng.integers(3, size=n), rng.integers(3, size=n)
    x1, x2 = rng.normal(size=(2, n))
    if hardship == "near-collinear":
        x2 = x1 + 10.0 ** -rng.uniform(1, 4.5) * x2
    u = rng.normal(size=(2, groups)) * rng.uniform(0.1, [[1.5], [0.7]]) * (hardship != "zero variance")
    if hardship == "perfect correlation":
        u[1] = rng.choice([-0.5, 0.5]) * u[0]
    eta = 0.6 * x1 - 0.3 * x2 * rng.integers(2) + 0.4 * (level == 1) + u[0, g] + u[1, g] * x1
    eta += 0.4 * rng.normal(size=6)[h] * ("h)" in bars) - 3.0 * (hardship == "rare events")
    if hardship == "separation":
        eta = eta - 40.0 * (level == 2) if rng.random() < 0.6 else 40 * np.sign(x1)
    y = (_wider_response if wider else _response)(rng, family, eta, huge=hardship == "huge counts")
    formula = " + ".join(filter(None, ["y ~ x1 + f" if wider else "y ~ x1 + x2 + f", bars]))
    if wider:
        y, formula = _with_sub_model(rng, family, y, formula, x1)
    if hardship == "badly scaled":
        x1, x2 = 1e-6 * x1, 2e6 + 1e3 * x2
    data = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "f": np.array(list("abc"))[level], "g": g, "h": h, "k": k})
    return Problem(data, formula, family, hardship)


def _wider_response(rng, family, eta, huge):
    kind, n, size = family.partition("(")[0], len(eta), 1e9 if huge else 1.0
    mean, precision = np.exp(np.clip(eta, -30, 5)), rng.choice([1, 5, 200])
    if kind in ("student", "gaussian"):
        return size * ((mean if "log" in family else eta) + rng.standard_t(rng.choice([1.5, 4, 1000]), n))
    if kind in ("gamma", "lognormal"):
        return size * mean * rng.gamma(precision, 1 / precision, n)
    if kind == "tweedie":
        return size * rng.gamma(rng.choice([0.5, 3]) * rng.poisson(precision**0.5 * mean**0.5), mean**0.5)
    if "beta" not in kind and kind != "binomial":
        return rng.binomial(12, mean / (1 + mean)) if rng.random() < 0.2 else _response(rng, family, eta, huge)
    share = np.clip(rng.beta(3 * precision * mean / (1 + mean), 3 * precision / (1 + mean)), 1e-9, 1 - 1e-9)
    if kind == "ordbeta":
        return np.choose(np.searchsorted([-2, 2.5], eta + rng.logistic(size=n)), [0, share, 1])
    return share if kind == "beta" else rng.binomial(10, share)


def _with_sub_model(rng, family, y, formula, x):
    """The response and the formula with one of the family's sub-models, or none. Its zeros are not always there."""
    kind = family.partition("(")[0]
    part = str(rng.choice(["", *KNOWN[kind].sub_models]))
    if part in ("zi", "hurdle") and rng.random() < 0.75:
        y = y * (rng.logistic(size=len(y)) + 0.5 * x < 1)
    formula += f" + {part}({rng.choice(INSIDE_SUB_MODEL)})" if part else ""
    return y, formula.replace("y ~", "cbind(y, 10 - y) ~") if "binomial" in kind else formula


def _response(rng, family, eta, huge):
    kind, n = family.partition("(")[0], len(eta)
    if kind == "gaussian":
        return 1e9 * huge + eta + rng.normal(size=n) * rng.choice([0.01, 1, 1, 3])
    if kind == "binomial":
        return (eta + rng.logistic(size=n) > 0).astype(int)
    if kind == "ordinal":
        return np.searchsorted([-1, 0.3, 1.5], eta + rng.logistic(size=n))
    if kind == "multinomial":
        return np.argmax(np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(n, 3)), axis=1)
    spread = rng.gamma(2, 0.5, n) if kind != "poisson" and rng.random() < 0.6 else 1
    return rng.poisson(np.exp(np.minimum(eta, 5) + 0.7 + huge * rng.uniform(7, 16)) * spread)


def check(seed, counts, wider=False):
    """The faults of one problem, in words."""
    data, formula, family, _ = draw(seed, wider)
    try:
        ranking = ms.select(formula, data, family, backend="laplace", n_jobs=1)
    except ms.MixsiftError:
        counts["refused with a message"] += 1
        return
    table = ranking.table
    counts["searches"] += 1
    counts.update(f"candidates {status}" for status in table.status)
    fitted = table[table.status != "failed"]
    if not np.isfinite(fitted.loglik).all():
        yield "a candidate that did not fail has no log-likelihood"
    terms = {row: _terms(ranking.models[row].formula) for row in fitted.index}
    for outer, inner in itertools.permutations(fitted.index, 2):
        is_alike = ("hurdle" in table.formula[inner]) == ("hurdle" in table.formula[outer])
        if is_alike and terms[inner] < terms[outer] and table.loglik[outer] < table.loglik[inner] - TOLERANCE:
            yield f"{table.formula[outer]} is {table.loglik[inner] - table.loglik[outer]:.4f} below a nested model"
    rows = {0, table.n_params.idxmax(), *np.random.default_rng(seed).integers(len(table), size=2)}
    for row in fitted.index.intersection(rows):
        yield from _check_alone(table.formula[row], data, family, table.loglik[row], counts)


def _terms(formula):
    fixed = {(part.name, term) for part in formula.mean_and_parts for term in part.terms}
    return {*fixed, *((bar.part, bar.group, term) for bar in formula.bars for term in bar.terms)}


def _check_alone(formula, data, family, listed, counts):
    counts["rows fitted alone"] += 1
    try:
        fit = ms.fit(formula, data, family, backend="laplace", reml=False)
    except ms.MixsiftError as error:
        yield f"{formula} is ranked, but alone it fails: {error}"
        return
    if abs(fit.loglik - listed) > TOLERANCE:
        yield f"{formula} alone differs from its row by {fit.loglik - listed:.4f} ({fit.status})"
    if fit.status == "ok" and not np.isfinite([*fit.coef, *fit.se, *fit.random_sd]).all():
        yield f"{formula} is ok, with a NaN"
    for peer, loglik in (("glmm", _glmm), ("statsmodels", _statsmodels)):
        theirs = loglik(formula, data, family) if importlib.util.find_spec(peer) else np.nan
        if np.isfinite(theirs):
            counts[f"compared with {peer}"] += 1
            if fit.loglik < theirs - TOLERANCE:
                yield f"{formula} is {theirs - fit.loglik:.4f} below {peer} ({fit.status})"


def _glmm(formula, data, family):
    """glmm's log-likelihood, where it is the same quantity as ours: canonical links and the negative binomial."""
    import glmm

    name = {"binomial(logit)": "binomial", "negbin": "negativebinomial"}.get(family, family)
    if name not in ("gaussian", "binomial", "poisson", "negativebinomial") or re.search(r"\|\||\w\(", formula):
        return np.nan
    labelled = data.assign(kg=data.k + 3 * data.g).astype(dict.fromkeys(["g", "h", "kg"], str))
    try:
        return glmm.fit(labelled, formula.replace("k:g", "kg"), name, reml=False).loglik
    except Exception:  # noqa: BLE001 - a peer's failure is not ours
        return np.nan


def _statsmodels(formula, data, family):
    if "|" in formula:
        return np.nan
    try:
        return ms.fit(formula, data, family, backend="statsmodels", reml=False).loglik
    except ms.MixsiftError:
        return np.nan


def run(seeds, wider=False):
    counts, faults = collections.Counter(), []
    for seed in seeds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = list(check(seed, counts, wider))
        counts["problems"] += 1
        counts["problems with a fault"] += bool(found)
        problem = draw(seed, wider)
        for fault in found[:2]:
            faults.append(f"seed {seed} ({problem.family}, {problem.hardship}, {len(problem.data)} rows): {fault}")
            print(faults[-1], flush=True)
    return counts, faults


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "--wider"]
    count, first = *numbers, *[2000, 0][len(numbers) :]
    totals, all_faults = run(range(first, first + count), "--wider" in sys.argv)
    for name, total in sorted(totals.items()):
        print(f"{total:>8,}  {name}")
    sys.exit(bool(all_faults))
