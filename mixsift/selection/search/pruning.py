"""The best K candidates by branch and bound.

A node is a random structure and family, with fixed terms that are `chosen` and others still `free`.
No model in it has a lower deviance than its *top*, the model with all of both, and none has a smaller
penalty than the model with the chosen terms alone. Nodes are opened lowest bound first, and the search
ends when no bound is below the K-th best score.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from mixsift.criteria import criterion_of
from mixsift.deadlines import why_stopped
from mixsift.formulas.space import Space
from mixsift.formulas.subsets import bits
from mixsift.model.estimate import Score
from mixsift.model.nesting import Posed, has_nested_effects, has_same_hurdle
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.execution.scoring import Scorer
from mixsift.selection.search.exhaustive import Found, nested_among, repair, structures_below

_SLACK = 0.05
"""How far a bound may be off, from the tolerance of fits and of quadrature."""
_MOST_OPEN = 100_000
"""With this many nodes waiting, new ones are opened depth first, so memory stops growing."""
_BATCH = 16


class _Root(NamedTuple):
    family: str
    structure: int


class _Node(NamedTuple):
    bound: float
    root: _Root
    chosen: int
    free: int
    deviance: float
    """No model in the node has a lower one."""
    fitted: bool


def search_best(space: Space, problem: Problem, scorer: Scorer, criterion: str, count: int) -> Found:
    """The `count` best candidates and any that tie with the last, in no order."""
    search = _Search(space, problem, scorer, criterion, count)
    scorer.expect(None)
    try:
        search.run()
    except KeyboardInterrupt as stop:
        scorer.stopped = why_stopped(stop)
    return search.found()


class _Search:
    def __init__(self, space: Space, problem: Problem, scorer: Scorer, criterion: str, count: int) -> None:
        self.subsets, self.problem, self.scorer, self.count = space.subsets, problem, scorer, count
        self.spaces = {name: space.within(family.sub_models) for name, family in problem.families.items()}
        self.penalty = criterion_of(criterion).penalty
        self.kept: dict[Model, tuple[float, Score]] = {}
        self.best: list[float] = []
        """The lowest `count` scores, negated, as a heap."""
        self.known: dict[tuple[_Root, int], float] = {}
        """The deviances of the first fits, which the tree meets again."""
        self.order: dict[str, list[int]] = {}
        self.without: dict[_Root, dict[int, float]] = {}
        """A bound on the deviance of a root's models that lack each term."""
        self.heap: list[_Node] = []
        self.stack: list[_Node] = []

    @property
    def threshold(self) -> float:
        return _SLACK - self.best[0] if len(self.best) == self.count else math.inf

    def run(self) -> None:
        for family in self.problem.families:
            self._open_roots(family)
        if self.kept and all(value == math.inf for value, _ in self.kept.values()):
            return  # Nothing from the emptiest model to the fullest can be scored, so no bound will ever prune.
        while (self.heap or self.stack) and not self.scorer.stopped:
            waiting: list[_Node] = []
            while (self.heap or self.stack) and len(waiting) < min(8 + self.scorer.n_scored // 16, 256):
                node = self.stack.pop() if self.stack else heapq.heappop(self.heap)
                if node.bound > self.threshold:
                    continue
                if node.fitted:
                    self._branch(node)
                else:
                    waiting.append(node)
            waiting.sort(key=lambda node: node.root)
            deviances = self._fit([(node.root, node.chosen | node.free) for node in waiting])
            for node, deviance in zip(waiting, deviances, strict=True):
                self._push(node.root, node.chosen, node.free, max(node.deviance, deviance), fitted=True)

    def found(self) -> Found:
        ranked = sorted(self.kept.items(), key=lambda item: item[1][0])
        models = [
            model
            for at, (model, (value, _)) in enumerate(ranked)
            if at < self.count or value < self.threshold < math.inf
        ]
        models.sort(key=lambda model: list(self.problem.families).index(model.family))
        scores: list[Score | None] = [self.kept[model][1] for model in models]
        refitted = repair(models, scores, [nested_among(self.problem, models)], self.scorer)
        return Found(models, list(filter(None, scores)), refitted)

    def _open_roots(self, family: str) -> None:
        """Order the terms by the harm of dropping each, fit a greedy path, and open every random structure."""
        space, subsets = self.spaces[family], self.subsets
        structures = space.structures
        roots = [_Root(family, index) for index in range(len(structures))]
        sizes = [self.problem.n_params(self._emptiest(root)) for root in roots]
        widest = roots[sizes.index(max(sizes))]
        optional = 0
        for structure in structures:
            optional |= structure.free
        items = list(bits(optional))
        tops = [structures[widest.structure].top & ~subsets.needed_by[item] for item in items]
        harm = dict(zip(items, self._fit([(widest, top) for top in tops], remember=True), strict=True))
        self.order[family] = sorted(items, key=lambda item: -harm[item])
        path = [structures[widest.structure].required]
        for item in self.order[family]:
            path.append(path[-1] | subsets.needs[item])
        self._fit([(widest, mask) for mask in dict.fromkeys(path)], remember=True)

        floors, below = [-math.inf] * len(roots), structures_below(space, self.problem, family)
        for size in sorted(set(sizes), reverse=True):
            level = [root for root in roots if sizes[root.structure] == size]
            hopeful = [
                root
                for root in level
                if self._bound(root, structures[root.structure].required, floors[root.structure]) <= self.threshold
            ]
            deviances = self._fit([(root, structures[root.structure].top) for root in hopeful], remember=True)
            for root, deviance in zip(hopeful, deviances, strict=True):
                _, required, free, _ = structures[root.structure]
                floors[root.structure] = max(floors[root.structure], deviance)
                self.without[root] = harm if self._covers(widest, root) else {}
                self._push(root, required, free, floors[root.structure], fitted=False)
            for root in level:
                for inner in below[root.structure]:
                    floors[inner] = max(floors[inner], floors[root.structure])

    def _covers(self, outer: _Root, inner: _Root) -> bool:
        small, large = (Posed(self.problem, self._emptiest(root)) for root in (inner, outer))
        return has_same_hurdle(small.model, large.model) and has_nested_effects(small, large)

    def _emptiest(self, root: _Root) -> Model:
        space = self.spaces[root.family]
        return self._model(root, space.structures[root.structure].required & space.hurdle)

    def _branch(self, node: _Node) -> None:
        root, chosen, free, deviance = node[1:5]
        item = next(item for item in self.order[root.family] if free >> item & 1)
        floor = max(deviance, self.without[root].get(item, -math.inf))
        self._push(root, chosen, free & ~self.subsets.needed_by[item], floor, fitted=False)
        wider, rest = self.subsets.include(chosen, free, item)
        room = self.subsets.room(wider)
        if room == 0:
            rest &= ~self.subsets.dependents(rest & self.subsets.counted)
        if room >= 0:
            self._push(root, wider, rest, deviance, fitted=wider | rest == chosen | free)

    def _push(self, root: _Root, chosen: int, free: int, deviance: float, *, fitted: bool) -> None:
        if fitted and not free:
            return
        node = _Node(self._bound(root, chosen, deviance), root, chosen, free, deviance, fitted)
        if node.bound > self.threshold:
            return
        if len(self.heap) < _MOST_OPEN:
            heapq.heappush(self.heap, node)
        else:
            self.stack.append(node)

    def _model(self, root: _Root, mask: int) -> Model:
        space = self.spaces[root.family]
        return Model(space.formula(space.structures[root.structure].bars, mask), root.family)

    def _bound(self, root: _Root, chosen: int, deviance: float) -> float:
        penalty = float(self.penalty(self.problem.n_params(self._model(root, chosen)), self.problem.sample_size))
        return deviance + penalty if penalty < math.inf else penalty

    def _fit(self, wanted: Sequence[tuple[_Root, int]], *, remember: bool = False) -> list[float]:
        """Fit models, keep those that are candidates, and return the bound that each gives: -inf if none."""
        deviances = {key: self.known[key] for key in wanted if key in self.known}
        fresh = [key for key in dict.fromkeys(wanted) if key not in deviances]
        models = [self._model(*key) for key in fresh]
        for (root, mask), model, score in zip(fresh, models, self.scorer.score(models, _BATCH), strict=True):
            bounds = (
                score
                and score.status != "failed"
                and all(
                    self.problem.design.coder.spans_its_subsets(each.terms) for each in self.problem.predictors(model)
                )
            )
            deviances[root, mask] = -2 * score.loglik if score and bounds else -math.inf
            _, required, free, _ = self.spaces[root.family].structures[root.structure]
            if score and mask & ~free == required and self.subsets.allows(mask):
                self._keep(model, score)
        if remember:
            self.known |= deviances
        return [deviances[key] for key in wanted]

    def _keep(self, model: Model, score: Score) -> None:
        penalty = self.penalty(self.problem.n_params(model), self.problem.sample_size)
        value = math.inf if score.status == "failed" else float(penalty - 2 * score.loglik)
        if value > self.threshold or (value == math.inf and len(self.kept) >= self.count):
            return
        self.kept[model] = (value, score)
        (heapq.heappush if len(self.best) < self.count else heapq.heappushpop)(self.best, -value)
        if len(self.kept) % (2 * self.count + 64) == 0:
            self.kept = {model: each for model, each in self.kept.items() if each[0] <= self.threshold}
