"""A seeded campaign of hard random problems, each checked against peers and against itself.

    python benchmarks/campaign.py [COUNT] [FIRST_SEED]

It prints each fault and the counts, and exits 1 if there was a fault. The comparisons with glmm and
statsmodels are made when those packages are installed.
"""

import collections
import importlib.util
import itertools
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import mixsift as ms

TOLERANCE = 2e-3
LINKS = ("logit", "probit", "cloglog")
FAMILIES = [
    *["gaussian"] * 4,
    *(f"{kind}({link})" for kind in ("binomial", "ordinal") for link in LINKS),
    *["binomial(logit)", "multinomial", "multinomial", "poisson", "poisson", "negbin", "negbin1", "genpoisson"],
]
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


def draw(seed):
    """A simulated problem."""
    rng = np.random.default_rng([10, seed])
    family, bars, hardship = (str(rng.choice(each)) for each in (FAMILIES, STRUCTURES, HARDSHIPS))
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
    y = _response(rng, family, eta, huge=hardship == "huge counts")
    if hardship == "badly scaled":
        x1, x2 = 1e-6 * x1, 2e6 + 1e3 * x2
    data = pd.DataFrame({"y": y, "x1": x1, "x2": x2, "f": np.array(list("abc"))[level], "g": g, "h": h, "k": k})
    return Problem(data, " + ".join(filter(None, ["y ~ x1 + x2 + f", bars])), family, hardship)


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


def check(seed, counts):
    """The faults of one problem, in words."""
    data, formula, family, _ = draw(seed)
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
        if terms[inner] < terms[outer] and table.loglik[outer] < table.loglik[inner] - TOLERANCE:
            yield f"{table.formula[outer]} is {table.loglik[inner] - table.loglik[outer]:.4f} below a nested model"
    rows = {0, table.n_params.idxmax(), *np.random.default_rng(seed).integers(len(table), size=2)}
    for row in fitted.index.intersection(rows):
        yield from _check_alone(table.formula[row], data, family, table.loglik[row], counts)


def _terms(formula):
    return {*formula.fixed, *((bar.group, term) for bar in formula.bars for term in bar.terms)}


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
    if name not in ("gaussian", "binomial", "poisson", "negativebinomial") or "||" in formula:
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


def run(seeds):
    counts, faults = collections.Counter(), []
    for seed in seeds:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = list(check(seed, counts))
        counts["problems"] += 1
        counts["problems with a fault"] += bool(found)
        problem = draw(seed)
        for fault in found[:2]:
            faults.append(f"seed {seed} ({problem.family}, {problem.hardship}, {len(problem.data)} rows): {fault}")
            print(faults[-1], flush=True)
    return counts, faults


if __name__ == "__main__":
    count, first = (int(each) for each in [*sys.argv[1:], *["2000", "0"][len(sys.argv) - 1 :]])
    totals, all_faults = run(range(first, first + count))
    for name, total in sorted(totals.items()):
        print(f"{total:>8,}  {name}")
    sys.exit(bool(all_faults))
