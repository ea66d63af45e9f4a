"""A mixed curve's marginal likelihood and its exact gradient, one group at a time.

Row j of a group has the parameters φ_j = X_j β + Λu with u ~ N(0, I), the mean f(φ_j), and the loss ℓ_j, which is
its negative log density. With h(u) = ½u'u + Σ ℓ_j at its least in û, the slopes g_j of f in the q parameters that
vary, a_j = Λ'g_j and the expected curvature ω_j of ℓ_j in f,

    H = I + Σ ω_j a_j a_j' = LL',    R = L⁻ᵀ,    -log likelihood = log|L| - log Σ_k w_k exp(-h(û + R z_k)).

One node z = 0 gives Laplace's approximation. The gradient follows û and R as they move with θ = (β, Λ, error).
"""

import math
from typing import NamedTuple

import numpy as np

from mixsift.compiled import entry, kernel, out_of_line, span
from mixsift.curves.mixed.kernels.machine import CURVATURES, FIXED, SLOPES, VALUE, Tape, run

CONSTANT, PROPORTIONAL, POWER, COMBINED = range(4)
"""With the error's parameters (c, d), a row's variance is e^2c, e^2c f², e^2c |f|^2d or c² + d² f²."""
D1, BY_C, BY_D, D2, OMEGA, OMEGA_F, D1_C, D1_D, OMEGA_C, OMEGA_D, N_TERMS = range(11)
"""A row's terms: ℓ' in f, ℓ's slopes in c and d, ℓ'', ω, ω', and the slopes of ℓ' and of ω in c and d."""
MODE, TRIAL, PULL, STEP, BY_MODE, FIRST, SECOND, N_VECTORS = range(8)
FACTOR, BY_FACTOR, EXPECTED, OBSERVED, ROOT, MOMENTS, BY_EXPECTED, N_MATRICES = range(8)
"""Λ and its gradient; H and the Hessian of h, or their factors; R; the nodes' mean of z (R'∇h)'; H's gradient."""
TYPICAL, ALONG, BY_PHI, DATA, N_TABLES = range(5)
"""Over a group's rows: Xβ of the parameters that vary; each a_j; the gradient in φ_j; the response and weight."""
_MOST_STEPS = 100


class Groups(NamedTuple):
    """The rows, sorted by group, and the model's layout."""

    edges: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    predictors: np.ndarray
    """(predictors, n)"""
    x: np.ndarray
    """(coefficients, n)"""
    owners: np.ndarray
    """The parameter that each coefficient belongs to."""
    entries: np.ndarray
    """(2, entries): the row and column of each free entry of Λ."""


class Work(NamedTuple):
    """Scratch space, in few arrays because each one lengthens every call. Rows run to the largest group's."""

    registers: np.ndarray
    tables: np.ndarray
    terms: np.ndarray
    vectors: np.ndarray
    matrices: np.ndarray
    error: np.ndarray
    """c, d and e^-2c, and then the gradient in c and d."""
    error_model: int


@kernel
def _cholesky(matrix: np.ndarray) -> bool:
    out_of_line()
    for i in range(len(matrix)):
        for k in range(i + 1):
            left = matrix[i, k]
            for m in range(k):
                left -= matrix[i, m] * matrix[k, m]
            if i == k and not left > 1e-8:
                return False
            matrix[i, k] = math.sqrt(left) if i == k else left / matrix[k, k]
    return True


@kernel
def _solve(lower: np.ndarray, vectors: np.ndarray, given: int, to: int) -> None:
    out_of_line()
    q = len(lower)
    for i in range(q):
        left = vectors[given, i]
        for k in range(i):
            left -= lower[i, k] * vectors[to, k]
        vectors[to, i] = left / lower[i, i]
    for i in range(q - 1, -1, -1):
        for k in range(i + 1, q):
            vectors[to, i] -= lower[k, i] * vectors[to, k]
        vectors[to, i] /= lower[i, i]


@kernel
def _height(tape: Tape, work: Work, n: int, at: int) -> float:
    """h at the vector `at`. It leaves f in its register, and each row's terms."""
    out_of_line()
    registers, terms, total = work.registers, work.terms, 0.0
    for i in range(len(tape.varying)):
        effect = 0.0
        for k in range(i + 1):
            effect += work.matrices[FACTOR, i, k] * work.vectors[at, k]
        total += 0.5 * work.vectors[at, i] ** 2
        for j in span(0, n):
            registers[tape.varying[i], j] = work.tables[TYPICAL, i, j] + effect
    run(tape.code, tape.stages[VALUE], tape.stages[SLOPES], registers, n)
    c, d = work.error[0], work.error[1]
    for j in range(n):
        f = registers[tape.value, j]
        # s is the log variance, s1 and s2 its slopes in f, and the rest the slopes of s and s1 in c and d.
        p, s, s1, s2, s_c, s_d, s1_c, s1_d = work.error[2], 2.0 * c, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0
        if work.error_model == COMBINED:
            p = 1.0 / (c * c + d * d * f * f)
            s, s1, s_c, s_d = -np.log(p), 2.0 * d * d * f * p, 2.0 * c * p, 2.0 * d * f * f * p
            s2, s1_c, s1_d = 2.0 * d * d * p - s1 * s1, -s1 * s_c, 4.0 * d * f * p - s1 * s_d
        elif work.error_model != CONSTANT:
            s_d, s1_d = 2.0 * np.log(abs(f)), 2.0 / f
            s, s1 = s + d * s_d, d * s1_d
            p, s2 = math.exp(-s), -s1 / f
        p *= work.tables[DATA, 1, j]
        residual = work.tables[DATA, 0, j] - f
        pull = residual * p
        square = residual * pull
        short = 0.5 * (1.0 - square)
        total += 0.5 * (square + s)
        terms[j, D1], terms[j, BY_C], terms[j, BY_D] = s1 * short - pull, s_c * short, s_d * short
        terms[j, D2] = p + 2.0 * pull * s1 + s2 * short + 0.5 * square * s1 * s1
        terms[j, OMEGA], terms[j, OMEGA_F] = p + 0.5 * s1 * s1, s1 * (s2 - p)
        shared = pull + 0.5 * s1 * square
        terms[j, D1_C], terms[j, D1_D] = shared * s_c + s1_c * short, shared * s_d + s1_d * short
        terms[j, OMEGA_C], terms[j, OMEGA_D] = s1 * s1_c - p * s_c, s1 * s1_d - p * s_d
    return total if abs(total) < np.inf else np.inf


@kernel
def _slopes(tape: Tape, work: Work, n: int, at: int) -> None:
    """After `_height` at the vector `at`: f's slopes, each a_j, and ∇h in `PULL`."""
    out_of_line()
    registers, q = work.registers, len(tape.varying)
    run(tape.code, tape.stages[SLOPES], tape.stages[CURVATURES], registers, n)
    for k in range(q):
        pull = work.vectors[at, k]
        for j in range(n):
            a = 0.0
            for i in range(k, q):
                a += work.matrices[FACTOR, i, k] * registers[tape.slopes[tape.varying[i]], j]
            work.tables[ALONG, k, j] = a
            pull += work.terms[j, D1] * a
        work.vectors[PULL, k] = pull


@kernel
def _curvatures(tape: Tape, work: Work, n: int) -> bool:
    """After `_slopes`: factor H and the Hessian of h. Where that is not positive, H stands in for it."""
    out_of_line()
    registers, q = work.registers, len(tape.varying)
    run(tape.code, tape.stages[CURVATURES], tape.stages[CURVATURES + 1], registers, n)
    for i in range(q):
        for k in range(i + 1):
            expected = observed = 1.0 * (i == k)
            for j in range(n):
                product = work.tables[ALONG, i, j] * work.tables[ALONG, k, j]
                expected += work.terms[j, OMEGA] * product
                observed += work.terms[j, D2] * product
            work.matrices[EXPECTED, i, k], work.matrices[OBSERVED, i, k] = expected, observed
    for r in range(q):
        for m in range(q):
            bend = 0.0
            for j in range(n):
                bend += work.terms[j, D1] * registers[tape.curvatures[r, tape.varying[m]], j]
            for i in range(r + 1):
                for k in range(i + 1):
                    work.matrices[OBSERVED, i, k] += work.matrices[FACTOR, r, i] * bend * work.matrices[FACTOR, m, k]
    if not _cholesky(work.matrices[EXPECTED]):
        return False
    if not _cholesky(work.matrices[OBSERVED]):
        for i in range(q):
            for k in range(i + 1):
                work.matrices[OBSERVED, i, k] = work.matrices[EXPECTED, i, k]
    return True


@kernel
def _find_mode(tape: Tape, work: Work, n: int) -> float:
    """Newton's method from `MODE`, or from zero if h is undefined there. Returns h(û), with all of `work` at û."""
    out_of_line()
    vectors, q = work.vectors, len(tape.varying)
    mode, trial, pull, step = np.intp(MODE), np.intp(TRIAL), np.intp(PULL), np.intp(STEP)
    height, before = _height(tape, work, n, mode), np.inf
    if height == np.inf:
        for i in range(q):
            vectors[MODE, i] = 0.0
        height = _height(tape, work, n, mode)
    for _ in range(_MOST_STEPS):
        _slopes(tape, work, n, mode)
        if height == np.inf or not _curvatures(tape, work, n):
            return np.inf
        _solve(work.matrices[OBSERVED], vectors, pull, step)
        promised, length = 0.0, 0.0
        for i in range(q):
            promised += vectors[PULL, i] * vectors[STEP, i]
            length += vectors[STEP, i] ** 2
        if promised < 1e-16 or 0.25 * before < promised < 1e-10:
            return height
        share, before = (1.0 if length < 4.0 else 2.0 / math.sqrt(length)), promised
        while True:
            for i in range(q):
                vectors[TRIAL, i] = vectors[MODE, i] - share * vectors[STEP, i]
            reached = _height(tape, work, n, trial)
            if reached <= height - 0.1 * share * promised or (promised < 1e-7 and reached < height + 1e-7):
                break
            share *= 0.4
            if not share * promised > 1e-13:
                # No step gains, as on a kink of the curve.
                _height(tape, work, n, mode)
                return height if promised < np.inf else np.inf
        height = reached
        for i in range(q):
            vectors[MODE, i] = vectors[TRIAL, i]
    return np.inf


@kernel
def _integrate(tape: Tape, work: Work, n: int, least: float, nodes: np.ndarray, logs: np.ndarray) -> float:
    """Σ w_k exp(least - h(u_k)), with the like sums of h's slopes. A node where f is undefined adds nothing."""
    out_of_line()
    registers, vectors, q, total = work.registers, work.vectors, len(tape.varying), 0.0
    trial = np.intp(TRIAL)
    for node in range(len(logs)):
        for i in range(q):
            u = vectors[MODE, i]
            for k in range(i, q):
                u += work.matrices[ROOT, i, k] * nodes[node, k]
            vectors[TRIAL, i] = u
        weight = 1.0
        if len(logs) > 1:
            weight = math.exp(logs[node] + least - _height(tape, work, n, trial))
            if not weight > 1e-15:
                continue
            _slopes(tape, work, n, trial)
        total += weight
        for j in range(n):
            work.error[3] += weight * work.terms[j, BY_C]
            work.error[4] += weight * work.terms[j, BY_D]
            for m in range(len(tape.slopes)):
                work.tables[BY_PHI, m, j] += weight * work.terms[j, D1] * registers[tape.slopes[m], j]
        for i in range(q):
            along, turned = 0.0, 0.0
            for j in range(n):
                along += work.terms[j, D1] * registers[tape.slopes[tape.varying[i]], j]
            for k in range(i + 1):
                work.matrices[BY_FACTOR, i, k] += weight * along * vectors[TRIAL, k]
                turned += work.matrices[ROOT, k, i] * vectors[PULL, k]
            for k in range(i, q):
                work.matrices[MOMENTS, k, i] += weight * nodes[node, k] * turned
            vectors[BY_MODE, i] += weight * vectors[PULL, i]
    return total


@kernel
def _pull_back(tape: Tape, work: Work, n: int, through_mode: bool, total: float) -> None:
    """Add the gradient that comes through H or, after that, through û. Like all sums, it is `total` times too large.

    Through H, it is that of Σ ω_j a_j' H̄ a_j, where H̄ = RCR', C = ½(total I - M) and M is `moments` made symmetric.
    Through û, it is that of -λ'∇h, where λ solves (Hessian of h) λ = the gradient in û. In both, row j adds
    α ∂f + v' ∂a_j for a number α and a vector v.
    """
    out_of_line()
    registers, vectors, terms, q = work.registers, work.vectors, work.terms, len(tape.varying)
    if through_mode:
        _solve(work.matrices[OBSERVED], vectors, np.intp(BY_MODE), np.intp(STEP))
    else:
        for i in range(q):
            for k in range(q):
                entry = 0.0
                for r in range(i, q):
                    for m in range(k, q):
                        moment = work.matrices[MOMENTS, r, m] if r > m else work.matrices[MOMENTS, m, r]
                        entry += (
                            work.matrices[ROOT, i, r] * 0.5 * (total * (r == m) - moment) * work.matrices[ROOT, k, m]
                        )
                work.matrices[BY_EXPECTED, i, k] = entry
    for j in range(n):
        size = 0.0
        for i in range(q):
            direction = -vectors[STEP, i]
            if not through_mode:
                direction = 0.0
                for k in range(q):
                    direction += work.matrices[BY_EXPECTED, i, k] * work.tables[ALONG, k, j]
            size += direction * work.tables[ALONG, i, j]
            vectors[FIRST, i] = direction * (terms[j, D1] if through_mode else 2.0 * terms[j, OMEGA])
        work.error[3] += size * terms[j, D1_C if through_mode else OMEGA_C]
        work.error[4] += size * terms[j, D1_D if through_mode else OMEGA_D]
        alpha = size * terms[j, D2 if through_mode else OMEGA_F]
        for i in range(q):
            vectors[SECOND, i] = 0.0
            for k in range(i + 1):
                vectors[SECOND, i] += work.matrices[FACTOR, i, k] * vectors[FIRST, k]
                work.matrices[BY_FACTOR, i, k] += registers[tape.slopes[tape.varying[i]], j] * vectors[FIRST, k]
        for m in range(len(tape.slopes)):
            added = alpha * registers[tape.slopes[m], j]
            for i in range(q):
                added += vectors[SECOND, i] * registers[tape.curvatures[i, m], j]
            work.tables[BY_PHI, m, j] += added
            for i in range(q):
                if tape.varying[i] == m:
                    for k in range(i + 1):
                        work.matrices[BY_FACTOR, i, k] += added * vectors[MODE, k]
                        vectors[BY_MODE, k] += added * work.matrices[FACTOR, i, k]


@kernel
def _enter(groups: Groups, tape: Tape, work: Work, theta: np.ndarray, first: int, n: int) -> None:
    """Load a group's rows, and clear its sums."""
    out_of_line()
    registers, p, q = work.registers, len(tape.slopes), len(tape.varying)
    for j in range(n):
        work.tables[DATA, 0, j], work.tables[DATA, 1, j] = groups.y[first + j], groups.weights[first + j]
        for m in range(p):
            registers[m, j] = work.tables[BY_PHI, m, j] = 0.0
        for m in range(len(groups.owners)):
            registers[groups.owners[m], j] += theta[m] * groups.x[m, first + j]
        for m in range(len(groups.predictors)):
            registers[p + m, j] = groups.predictors[m, first + j]
        for i in range(q):
            work.tables[TYPICAL, i, j] = registers[tape.varying[i], j]
    run(tape.code, tape.stages[FIXED], tape.stages[VALUE], registers, n)
    work.error[3] = work.error[4] = 0.0
    for i in range(q):
        work.vectors[BY_MODE, i] = 0.0
        for k in range(q):
            work.matrices[BY_FACTOR, i, k] = work.matrices[MOMENTS, i, k] = 0.0


@kernel
def _invert(lower: np.ndarray, root: np.ndarray) -> float:
    """Fill the upper triangle of `root` with L⁻ᵀ, and return log|L|."""
    out_of_line()
    total = 0.0
    for i in range(len(lower)):
        total += np.log(lower[i, i])
        for k in range(i, len(lower)):
            left = 1.0 * (i == k)
            for m in range(i, k):
                left -= lower[k, m] * root[i, m]
            root[i, k] = left / lower[k, k]
    return total


@entry
def evaluate(
    groups: Groups,
    tape: Tape,
    work: Work,
    nodes: np.ndarray,
    logs: np.ndarray,
    thetas: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
    modes: np.ndarray,
) -> None:
    """For each row of `thetas`, add the gradient and then the value to that row of `found`.

    `starts` (groups, q) begin each search for û. `modes` (thetas, groups, q + 1) gets û and then h(û).
    """
    q, n_coefficients, size = len(tape.varying), len(groups.owners), thetas.shape[1]
    errors, mode = n_coefficients + groups.entries.shape[1], np.intp(MODE)
    for at in range(len(thetas)):
        theta = thetas[at]
        for m in range(groups.entries.shape[1]):
            work.matrices[FACTOR, groups.entries[0, m], groups.entries[1, m]] = theta[n_coefficients + m]
        work.error[0], work.error[2] = theta[errors], math.exp(-2.0 * theta[errors])
        work.error[1] = theta[errors + 1] if errors + 1 < size else 1.0
        for group in range(len(groups.edges) - 1):
            first, n = groups.edges[group], groups.edges[group + 1] - groups.edges[group]
            _enter(groups, tape, work, theta, first, n)
            for i in range(q):
                work.vectors[MODE, i] = starts[group, i]
            least = modes[at, group, q] = _find_mode(tape, work, n)
            if least == np.inf:
                found[at, size] = np.inf
                continue
            for i in range(q):
                modes[at, group, i] = work.vectors[MODE, i]
            determinant = _invert(work.matrices[EXPECTED], work.matrices[ROOT])
            total = _integrate(tape, work, n, least, nodes, logs)
            if len(logs) > 1:
                _height(tape, work, n, mode)
                _slopes(tape, work, n, mode)
            for stage in range(2):
                _pull_back(tape, work, n, stage == 1, total)
            found[at, size] += least + determinant - np.log(total)
            for m in range(n_coefficients):
                along = 0.0
                for j in range(n):
                    along += work.tables[BY_PHI, groups.owners[m], j] * groups.x[m, first + j]
                found[at, m] += along / total
            for m in range(n_coefficients, errors):
                row, column = groups.entries[0, m - n_coefficients], groups.entries[1, m - n_coefficients]
                found[at, m] += work.matrices[BY_FACTOR, row, column] / total
            for m in range(errors, size):
                found[at, m] += work.error[3 + m - errors] / total
