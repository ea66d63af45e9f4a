"""How often a fit without starting values reaches the objective of the true parameters, or a better one.

Every draw has its own simulated data: true parameters, rows, spacing, noise and units.

    python benchmarks/curve_recovery.py [--draws 100] [--seed 1] [--loss lad] [--free-form] [CURVE ...]
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np

import mixsift as ms
from mixsift.curves.catalogue import CATALOGUE

GOAL = 0.99


class Draw(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray


def true_curve(curve: str, u: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A random member of the family, on a predictor u between 0 and 1. It shares no code with the catalogue."""

    def between(low: float, high: float) -> float:
        return np.exp(random.uniform(np.log(low), np.log(high)))

    sign = random.choice([-1, 1])
    if curve.startswith("exp"):
        count = int(curve[3])
        rates = between(0.2, 4) * np.cumprod([1, *(between(1.5, 6) for _ in range(count - 1))])
        rates[0] *= random.choice([-1, 1], p=[0.25, 0.75])
        heights = random.choice([-1, 1], count, p=[0.3, 0.7]) * [between(0.2, 5) for _ in range(count)]
        return np.exp(-np.outer(u, rates)) @ heights + curve.endswith("const") * random.normal(0, 2)
    line = sign * between(2, 40) * (random.uniform(0.1, 0.9) - u)
    shape, power, base = between(0.1, 8), (u / random.uniform(0.1, 0.9)) ** between(0.4, 8), random.normal(0, 1)
    crowding = between(0.5, 30) * u
    match curve:
        case "logistic":
            return 1 / (1 + np.exp(line))
        case "gompertz":
            return np.exp(-np.exp(line))
        case "richards":
            return (1 + np.exp(line)) ** (-1 / shape)
        case "weibull":
            return base - sign * np.exp(-power)
        case "mmf" | "loglogistic4" | "sigmoid_emax":
            return base + sign / (1 + power)
        case "michaelis_menten" | "emax":
            return base * (curve == "emax") + sign * u / (between(0.03, 1) + u)
        case "asymptotic":
            return base - sign * np.exp(-between(0.5, 12) * u)
        case "oral1":
            slow = between(1, 8)
            return np.exp(-slow * u) - np.exp(-slow * between(2, 30) * u)
        case "von_bertalanffy":
            return 1 - np.exp(-between(0.5, 12) * (u - random.uniform(-0.3, 0.1)))
        case "shinozaki_kira":
            return 1 / (1 + crowding)
        case "holliday":
            return 1 / (1 + crowding * random.uniform(-0.05, 1) + between(0.02, 2) * crowding**2)
        case "bleasdale_nelder":
            return (1 + crowding) ** (-1 / between(0.3, 3))
        case "farazdaghi_harris":
            return 1 / (1 + crowding ** between(0.4, 3))
    raise ValueError(f"No true curve is written for {curve}.")


def simulate(curve: str, random: np.random.Generator, loss: str = "ls") -> Draw:
    n = int(random.integers(len(CATALOGUE[curve].reported) + 6, 80))
    u = [np.linspace(0, 1, n), random.random(n), np.geomspace(0.005, 1, n)][random.integers(3)]
    truth = true_curve(curve, u, random) * 10 ** random.uniform(-6, 6)
    errors = random.normal(size=n) if loss == "ls" else random.standard_t(2, n)
    y = truth + errors * truth.std() * 10 ** random.uniform(-4, -0.7)
    # A power of x has a fixed origin. Any other curve may be in calendar years.
    in_years = not (CATALOGUE[curve].on_log_x or CATALOGUE[curve].dosed) and random.random() < 0.25
    return Draw(1950 + 70 * u if in_years else u * 10 ** random.uniform(-6, 6), y, truth)


def named_formula(curve: str) -> str:
    return "y ~ x + dose" if CATALOGUE[curve].dosed else "y ~ x"


def is_recovered(curve: str, number: int, seed: int = 1, loss: str = "ls", free_form: bool = False) -> bool:
    x, y, truth = simulate(curve, np.random.default_rng([seed, list(CATALOGUE).index(curve), number]), loss)
    formula, name = (f"y ~ {CATALOGUE[curve].equation}", None) if free_form else (named_formula(curve), curve)
    data, power = {"x": x, "y": y, "dose": np.ones(len(x))}, 2 if loss == "ls" else 1
    try:
        fitted = ms.fit_curve(formula, data, name, loss=loss).predict(data).to_numpy()
    except ms.MixsiftError:
        return False
    return bool(np.sum(np.abs(y - fitted) ** power) <= np.sum(np.abs(y - truth) ** power) * (1 + 1e-6))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("curves", nargs="*", default=list(CATALOGUE))
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--loss", choices=["ls", "lad"], default="ls")
    parser.add_argument("--free-form", action="store_true", help="write each equation out instead of naming it")
    options = parser.parse_args()
    worst = 1.0
    for curve in options.curves:
        began = time.process_time()
        missed = [
            number
            for number in range(options.draws)
            if not is_recovered(curve, number, options.seed, options.loss, options.free_form)
        ]
        share, each = 1 - len(missed) / options.draws, (time.process_time() - began) / options.draws
        worst = min(worst, share)
        print(f"{curve:18} {share:7.1%} {each:6.2f} CPU s a fit   missed draws: {missed}", flush=True)
    return int(worst < GOAL)


if __name__ == "__main__":
    sys.exit(main())
