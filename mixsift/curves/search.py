"""The global search: screen many starts, descend from the best, redraw parts of the leader, and polish."""

from collections.abc import Mapping

import numpy as np

from mixsift.curves.algebra import Tree, names
from mixsift.curves.draws import draw
from mixsift.curves.form import Form, Rows
from mixsift.curves.losses import LOSSES, Loss, objective
from mixsift.curves.projection import descend, project
from mixsift.curves.tidying import nearest_twin, tidied

_SEARCH_ROWS = 400
_SIFTING_ROWS = 5_000
_DESCENTS = 40
_SQUARES = LOSSES["ls"]

Pool = tuple[np.ndarray, np.ndarray]
"""Parameter vectors in rows, and their objectives."""


def search(form: Form, rows: Rows, loss: Loss, seeds: np.ndarray, start: Mapping[str, float]) -> np.ndarray | None:
    """The best parameters found, or None if the curve is undefined at every start.

    `seeds` are screened like random starts. The user's `start` is followed to its optimum, and wins a tie.
    """
    random, few = np.random.default_rng(0), rows.thinned(_SEARCH_ROWS)
    starts = [seeds, draw(form, few, min(1 + 400 * len(form.searched), 2400), random)]
    screened = np.vstack([_promising(form, each, few, _DESCENTS) for each in starts])
    pool = _redraw_parts(form, _race(form, screened, few, _SQUARES), few, random)
    if loss is not _SQUARES:
        pool = _race(form, np.vstack([_resampled(form, pool[0], few, random), screened]), few, loss)
    if len(rows.y) > _SEARCH_ROWS:
        more = rows.thinned(_SIFTING_ROWS)
        leaders = _promising(form, np.vstack([pool[0], screened]), more, 12)
        pool = _leaders(loss.improve(form, np.vstack([pool[0], leaders]), more, 60), 4)
    if len(rows.y) > _SIFTING_ROWS:
        pool = _leaders(loss.improve(form, pool[0], rows, 12), 1)
    close = pool[0][pool[1] <= 1.02 * pool[1].min(initial=np.inf)]
    finalists = [tidied(form, each, rows, loss) for each in close[: 1 if loss is _SQUARES else 3]]
    if start:
        completed = _promising(form, draw(form, few, 400, random, start), few, 6)
        finalists[:0] = _leaders(loss.improve(form, completed, rows, 200), 1)[0]
    best, least = None, np.inf
    for theta in finalists:
        if np.isfinite(objective(loss, form, theta, rows)):
            theta = loss.polish(form, theta, rows)
            reached = objective(loss, form, theta, rows)
            if reached < least * (1 - 1e-9):
                best, least = theta, reached
    return nearest_twin(form, best, rows, loss, start) if start and best is not None else best


def _leaders(pool: Pool, most: int) -> Pool:
    """The best of a pool, without those that have reached the same optimum."""
    order = np.argsort(pool[1], kind="stable")
    order = order[np.isfinite(pool[1][order])]
    values = pool[1][order]
    order = order[np.diff(values, prepend=-1) > 1e-8 * values][:most]
    return pool[0][order], pool[1][order]


def _promising(form: Form, starts: np.ndarray, rows: Rows, most: int) -> np.ndarray:
    """The best starts and, as those often share one valley, a spread of the better half."""
    if not len(starts):
        return starts
    starts = np.clip(starts, form.low, form.high)
    batches = np.array_split(starts, min(1 + len(starts) * len(rows.y) // 30_000, len(starts)))
    found = [project(form, batch, rows) for batch in batches]
    pool = np.vstack([each.theta for each in found]), np.concatenate([each.squares for each in found])
    ranked = _leaders(pool, len(starts))[0]
    if len(ranked) <= most:
        return ranked
    spread = np.geomspace(most // 2, max(len(ranked) // 2, most - 1), most - most // 2).astype(int)
    return ranked[np.union1d(np.arange(most // 2), spread)]


def _race(form: Form, starts: np.ndarray, rows: Rows, loss: Loss) -> Pool:
    pool = _leaders(loss.improve(form, starts, rows, 20), 12)
    return _leaders(loss.improve(form, pool[0], rows, 100), 8)


def _redraw_parts(form: Form, pool: Pool, rows: Rows, random: np.random.Generator) -> Pool:
    """Keep most of the leader and draw one part anew, which places a missed peak, period or rate."""
    searched = [form.names[at] for at in form.searched]
    parts = _parts(form.parts, searched)
    idle, patience = 0, np.clip(len(searched) - 3, 1, 4)
    for _ in range(2 * len(searched) if len(parts) > 1 and len(pool[0]) else 0):
        # After a round without gain, build on the next best instead, and on two parts at once.
        leader, starts = dict(zip(form.names, pool[0][idle // 2 % len(pool[0])], strict=True)), []
        for part in parts:
            redrawn = part + (parts[random.integers(len(parts))] if idle % 2 else ())
            kept = {name: leader[name] for name in searched if name not in redrawn}
            drawn = draw(form, rows, min(200 * len(redrawn), 600), random, kept)
            starts.append(_promising(form, drawn, rows, max(_DESCENTS // len(parts), 4)))
        before, found = pool[1][0], _race(form, np.vstack(starts), rows, _SQUARES)
        pool = _leaders((np.vstack([pool[0], found[0]]), np.concatenate([pool[1], found[1]])), 8)
        idle = idle + 1 if pool[1][0] > before * (1 - 1e-4) else 0
        if idle == patience:
            break
    return pool


def _parts(trees: list[Tree], searched: list[str]) -> list[tuple[str, ...]]:
    """The sets of searched parameters that share a term of the curve, or each alone if all share one."""
    found: dict[tuple[str, ...], None] = {}
    waiting = list(trees)
    while waiting:
        tree = waiting.pop()
        inside = tuple(name for name in searched if name in names(tree))
        if isinstance(tree, tuple) and (tree[0] in ("+", "-") or len(inside) == len(searched)):
            waiting += tree[1:]
        elif inside:
            found[inside] = None
    return list(found) if len(searched) > 1 else []


def _resampled(form: Form, leaders: np.ndarray, rows: Rows, random: np.random.Generator) -> np.ndarray:
    """The leaders, and refits of them that each rest on a few rows, so that some miss every outlier."""
    starts = np.repeat(leaders[:3], 16, axis=0)
    emphasis = random.exponential(size=(len(starts), len(rows.y))) ** 2
    return np.vstack([leaders, descend(form, starts, rows._replace(scale=rows.scale * emphasis), 10).theta])
