"""Error rates of the winner's tests and intervals, and of `average()` and `stability()`, in simulated studies.

    python benchmarks/after_selection.py [--studies 2000] [--families gaussian poisson]

A study has 20 groups of 10 rows, three predictors that correlate by 0.5, an interaction, a factor and a predictor of
the groups, and is searched by AIC and by BIC. The winner's *own* coefficients are those that its formula has in the
population, found by fitting it to many copies of the design. It exits with 1 if a goal is missed.
"""

import argparse
import functools
import itertools
import sys
import time

import numpy as np
import pandas as pd

import mixsift as ms

GROUPS, SIZE, GROUP_SD = 20, 10, 0.8
FORMULA = "y ~ x1*x2 + x3 + f + w + (1 | g)"
TERMS = {"x1": "x1", "x2": "x2", "x3": "x3", "fb": "f", "fc": "f", "w": "w", "x1:x2": "x1:x2"}
FAMILIES = ("gaussian", "binomial", "ordinal", "poisson")
CRITERIA = ("aic", "bic")
SCENARIOS = (
    {},
    {"x1": 6},
    {"x3": 2.3},
    {"w": 6, "x2": 1},
    {"w": 2.3, "x3": 6},
    {"fb": 4, "fc": 1, "x1": 2.3},
    {"x1": 4, "x2": 4, "x1:x2": 2.3},
    {"w": 1, "fc": 4, "x3": 4},
)
"""The real effects, in standard errors of the model that has just their terms. A level of the factor cannot be 6
from the others in a binary outcome of this size without being separated from them."""


def responses(family, data, coef, rng):
    columns = {name: data[name] for name in ("x1", "x2", "x3", "w")}
    columns |= {"fb": data.f == "b", "fc": data.f == "c", "x1:x2": data.x1 * data.x2}
    eta = sum(value * columns[name].to_numpy() for name, value in coef.items())
    eta = eta + GROUP_SD * rng.standard_normal(data.g.max() + 1)[data.g]
    if family == "gaussian":
        return eta + rng.standard_normal(len(data))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    return np.digitize(eta + rng.logistic(size=len(data)), [0] if family == "binomial" else [-1.2, 0, 1.2])


class Scenario:
    """One design with its real effects."""

    def __init__(self, family, number, seed, copies):
        rng, self.family, self.sizes = np.random.default_rng([seed, number]), family, SCENARIOS[number]
        g = np.repeat(np.arange(GROUPS), SIZE)
        x = np.sqrt(0.5) * (rng.standard_normal((3, len(g))) + rng.standard_normal(len(g)))
        f, w = rng.permutation(np.resize(list("abc"), len(g))), rng.standard_normal(GROUPS)[g]
        self.design = pd.DataFrame({"x1": x[0], "x2": x[1], "x3": x[2], "f": f, "w": w, "g": g})
        self.population = pd.concat([self.design.assign(g=g + GROUPS * k) for k in range(copies)], ignore_index=True)
        true = f"y ~ {' + '.join(['1', *dict.fromkeys(TERMS[name] for name in self.sizes)])} + (1 | g)"
        self.coef = dict.fromkeys(self.sizes, 0.0)
        for _ in range(4 if self.sizes else 1):
            self.population["y"] = responses(family, self.population, self.coef, rng)
            se = ms.fit(true, self.population, family, backend="laplace").se * np.sqrt(copies)
            self.coef = {name: size * se[name] for name, size in self.sizes.items()}
        self.population["y"] = responses(family, self.population, self.coef, rng)
        self.own = functools.cache(self._own)

    def _own(self, formula):
        return ms.fit(formula, self.population, self.family, backend="laplace").coef

    def stands_in(self, term, names):
        """Whether the winner lacks a real term that this one is correlated with, so that its own effect is not zero."""
        correlated = {"x1", "x2", "x3"}
        return term in correlated and bool(correlated.intersection(self.sizes).difference(names))

    def is_useless(self, term):
        return not any(set(term.split(":")) <= set(TERMS[name].split(":")) for name in self.sizes)


def study(scenario, data, criterion, backend, averages, samples):
    """What one search shows, as (measure, effect size, value)."""
    start = time.process_time()
    ranking = ms.select(FORMULA, data, scenario.family, criterion=criterion, backend=backend, n_jobs=1)
    searching, best = time.process_time() - start, ranking.best
    plain, start = best.tidy(selection="ignore"), time.process_time()
    table = best.tidy()
    yield "cost over its limit", "", (time.process_time() - start) / max(searching, 0.2)
    yield "infinite limits", "", np.isinf(table[["lower", "upper"]]).any(axis=None)
    own = scenario.own(best.formula)
    for name, row in table.dropna().iterrows():
        size, before = scenario.sizes.get(name, 0) if name in TERMS else "intercept", plain.loc[name]
        yield "coverage", size, row.lower <= own[name] <= row.upper
        yield "plain coverage", size, before.lower <= own[name] <= before.upper
        yield "width over plain", size, (row.upper - row.lower) / (before.upper - before.lower)
        if size == 2.3:
            yield "significant if selected", size, row.p < 0.05
            yield "significant, by term", f"{size} {name}", row.p < 0.05
    for name, size in scenario.sizes.items():
        if size == 6:
            yield "significant", size, table.p.get(name, 1) < 0.05
            yield "significant, by term", f"{size} {name}", table.p.get(name, 1) < 0.05
    if useless := [term for term in {TERMS.get(name) for name in table.index} if term and scenario.is_useless(term)]:
        for measure, selection, own in (
            ("false positives", "adjust", table),
            ("plain false positives", "ignore", plain),
        ):
            tests = best.anova(selection=selection) if "f" in useless else own
            yield from ((measure, 0, p < 0.05) for p in tests.p[useless])
            if selection == "adjust":
                for term in useless:
                    kind = "standing in for a real term" if scenario.stands_in(term, table.index) else "on their own"
                    yield f"false positives {kind}", 0, tests.p[term] < 0.05
    intervals = {"average() coverage": ranking.average(n_jobs=1).full} if averages else {}
    if samples:
        intervals["stability() coverage"] = ranking.stability(samples, n_jobs=1).intervals
    for (measure, limits), name in itertools.product(intervals.items(), TERMS):
        yield (
            measure,
            scenario.sizes.get(name, 0),
            limits.lower[name] <= scenario.coef.get(name, 0) <= limits.upper[name],
        )


def simulate(
    families,
    studies,
    backend="laplace",
    seed=1,
    copies=60,
    average_every=5,
    stability_every=25,
    samples=100,
    seconds=np.inf,
):
    """A row for each value measured. Families take turns, so a run that is cut short has as many studies of each."""
    scenario_of, end = functools.cache(Scenario), time.monotonic() + seconds
    for number, family in itertools.product(range(studies), families):
        if family == families[0] and time.monotonic() > end:
            break
        scenario, turn = scenario_of(family, number % len(SCENARIOS), seed, copies), number // len(SCENARIOS) + 1
        rng = np.random.default_rng([seed, number, 1])
        data = scenario.design.assign(y=responses(family, scenario.design, scenario.coef, rng))
        averages, resamples = (every and turn % every == 0 for every in (average_every, stability_every))
        for criterion in CRITERIA:
            found = study(scenario, data, criterion, backend, averages, samples * resamples)
            yield from ((number, family, criterion, name, str(size), float(value)) for name, size, value in found)


def table_of(rows):
    return pd.DataFrame(rows, columns=["study", "family", "criterion", "measure", "size", "value"])


GOALS = {
    "false positives": (0, 0.075),
    "false positives on their own": (0, 0.075),
    "coverage": (0.93, 1),
    "infinite limits": (0, 0),
    "significant": (0.99, 1),
    "significant if selected": (0.3, 1),
    "cost over its limit": (0, 1),
    "average() coverage": (0.9, 1),
    "stability() coverage": (0.9, 1),
}


def misses(means):
    for (measure, size, family, criterion), value in means.items():
        low, high = (0, 1.25) if (measure, size) == ("width over plain", "6") else GOALS.get(measure, (0, np.inf))
        if not low <= value <= high:
            yield f"{measure} at size {size or 'any'}, {family} by {criterion}: {value:.3f}"


def large_space():
    """The CPU seconds of the search for the best of 2.7 billion candidates, and of its winner's adjustment."""
    rng, n = np.random.default_rng(0), 2000
    x, g = np.sqrt(0.5) * (rng.standard_normal((30, n)) + rng.standard_normal(n)), rng.integers(50, size=n)
    y = 0.3 * x[:5].sum(axis=0) + rng.standard_normal(50)[g] + rng.standard_normal(n)
    data = pd.DataFrame({f"x{at}": each for at, each in enumerate(x)} | {"y": y, "g": g})
    formula = f"y ~ {' + '.join(data.columns[:30])} + (1 + x0 | g)"
    for _ in range(2):
        start = time.process_time()
        best = ms.select(formula, data, "gaussian", top=10, n_jobs=1).best
        searching, _, start = time.process_time() - start, best.tidy(selection="ignore"), time.process_time()
        best.tidy()
    return searching, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=2000, help="for each family")
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--backend", default="laplace", help="auto takes several times as long")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--copies", type=int, default=60, help="of the design in the population")
    parser.add_argument("--average-every", type=int, default=5, help="average() one study in so many; 0 for none")
    parser.add_argument("--stability-every", type=int, default=25, help="likewise for stability()")
    parser.add_argument("--samples", type=int, default=100, help="for stability()")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop then, with the studies done so far")
    rows = table_of(simulate(**vars(parser.parse_args())))
    cells = rows.groupby(["measure", "size", "family", "criterion"]).value
    means, (searching, adjusting) = cells.mean(), large_space()
    table = means.unstack(["family", "criterion"])
    table["fewest", "values"] = cells.size().groupby(["measure", "size"]).min()
    print(f"{rows.study.nunique():,} studies of each family", table.to_string(float_format="{:.3f}".format), sep="\n")
    print(f"2.7 billion candidates: the search took {searching:.2f} s, and the adjustment {adjusting:.2f} s")
    missed = [*misses(means), *["the cost of the large space"] * (adjusting > max(searching, 0.2))]
    print(*(f"Missed: {each}" for each in missed), sep="\n")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
