"""The description of data and models that every backend reads."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mixsift import limits
from mixsift.covariances.base import Covariance
from mixsift.covariances.choice import COVARIANCES
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError
from mixsift.families.base import Family
from mixsift.families.choice import bind
from mixsift.families.response import Response
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design
from mixsift.formulas.parser import each_type
from mixsift.formulas.terms import INTERCEPT, Bar, Formula, Part, Term, prefixed
from mixsift.model.predictor import Block, Model, Predictor
from mixsift.model.visits import Visits

_AUTOMATIC = ("auto", ["auto"], ("auto",))


class Problem:
    """The rows and families that a search's candidates share, and what each candidate makes of them."""

    def __init__(
        self,
        design: Design,
        family: str | Sequence[str],
        *,
        search: bool = False,
        formulas: Sequence[Formula] = (),
        reml: bool | None = False,
        correlated_logits: bool = False,
        event: Any = None,
        reference: Any = None,
    ) -> None:
        name, variables = design.formula.response, design.variables
        self.design, self.search, self.correlated_logits = design, search, bool(correlated_logits)
        choices = event, reference, design.formula.has("hurdle")
        self.response = Response(name, variables[name], design.precisions, variables.positions, *choices)
        family = "gaussian" if design.formula.of_residuals and family in _AUTOMATIC else family
        self.families: dict[str, Family] = bind(family, self.response, search=search)
        first = next(iter(self.families.values()))
        self.formulas = tuple(formulas)
        """The candidates, if the user listed them."""
        self.sample_size = float(first.frequencies.sum())
        """The n of BIC, AICc and HQIC: the rows, or the sum of frequency weights."""
        self._forget()
        self._check_residuals()
        if family in _AUTOMATIC:
            self._drop_oversized_extras(formulas or [design.formula])
        self.widest = [model for name in self.families for model in self.models_of(name, formulas or [design.formula])]
        """The models that all others are nested in: the fullest of each family, or each of the listed `formulas`."""
        for model in self.widest:
            self.family(model).require_parts()
            self._check_random_part(model)
        if not search and (
            lacking := [part.name for part in design.formula.parts if part.name not in first.sub_models]
        ):
            raise MixsiftError(f"The {first.name} family has no parameter for {lacking[0]}() to model.")
        is_normal = all(map(self.is_linear, self.widest))
        if reml and not is_normal:
            what = f"{first.name}{' with random terms in a sub-model' * bool(first.normal)}"
            raise MixsiftError(f"REML is for the gaussian family only, and the lognormal, not for {what}.")
        self.reml = is_normal and (first.reml_by_default if reml is None else bool(reml))

    def _forget(self) -> None:
        self._variants: dict[tuple[Any, ...], Family] = {}
        self._blocks: dict[tuple[tuple[Bar, ...], str, tuple[Part, ...]], tuple[Block, ...]] = {}
        self._sizes: dict[tuple[tuple[Bar, ...], str], tuple[int, int]] = {}

    def models_of(self, family: str, formulas: Iterable[Formula]) -> list[Model]:
        """The formulas with a family, less the sub-models that it has no parameter for."""
        known, searched = self.families[family].sub_models, self.search and not self.formulas
        formulas = (
            formula._replace(repeated=term)
            for formula in formulas
            for term in (each_type(formula.repeated, searched=searched) if formula.repeated else [None])
        )
        return [Model(each, family) for each in dict.fromkeys(formula.within(known) for formula in formulas)]

    @cached_property
    def visits(self) -> Visits:
        assert self.design.formula.repeated
        return Visits(self.design, self.design.formula.repeated)

    def is_linear(self, model: Model) -> bool:
        """Whether the response is normal on some scale, with a covariance that does not depend on its mean."""
        formula = model.formula
        is_fixed = all(each.name == "disp" for each in formula.parts) and not any(bar.part for bar in formula.bars)
        return is_fixed and bool(self.families[model.family].normal)

    def is_marginal(self, model: Model) -> bool:
        """Whether it is fitted through the covariance of its rows, as it is if a structure has an effect for each."""
        formula, group = model.formula, self.design.variables.group
        if formula.of_residuals or (self.reml and formula.parts):
            return True
        blocks = self.blocks(model) if any(bar.structure for bar in formula.bars) and self.is_linear(model) else ()
        return any(
            each.size * len(group(each.group).levels) >= self.design.n for each in blocks if not each.covariance.is_free
        )

    @property
    def needed_terms(self) -> list[str]:
        """What every candidate must have for its family to give the response, as entries of `keep`."""
        return sorted({f"{part}(1)" for family in self.families.values() for part in family.needs})

    @property
    def features(self) -> set[str]:
        """The sub-models and covariance structures that a backend must know to fit the models."""
        blocks = (block for model in self.widest for block in self.blocks(model))
        structures = {block.covariance.name for block in blocks if not block.covariance.is_free}
        formula = self.design.formula
        structures |= {name for name, term in (("repeated", formula.repeated), ("se", formula.known)) if term}
        return structures | {part.name for model in self.widest for part in model.formula.parts}

    def take(
        self, rows: np.ndarray, weights: np.ndarray | None, groups: Mapping[Term, Labels] | None = None
    ) -> "Problem":
        """The problem on some of its rows, which may repeat. The arguments are those of `Design.take`."""
        return self.on_design(self.design.take(rows, weights, groups or {}), formulas=self.formulas)

    def with_response(self, y: np.ndarray) -> "Problem":
        """The problem with a family's `sample` as its response. Each row must be one observation."""
        other = copy.copy(self)
        other.families = {name: family.with_response(y) for name, family in self.families.items()}
        other._forget()
        return other

    def variant(self, formula: Formula | None = None, **changes: Any) -> "Problem":
        """This problem on the same rows, with another fullest formula or other constructor arguments."""
        if formula is None:
            return self.on_design(self.design, **{"formulas": self.formulas} | changes)
        known = self.design
        design = Design(formula, known.frame, known.weights, known.variables.functions, checked=False)
        design.n_dropped, design.missing, design.weights_name = known.n_dropped, known.missing, known.weights_name
        design.empty_categories = known.empty_categories
        return self.on_design(design, **changes)

    def on_design(self, design: Design, **changes: Any) -> "Problem":
        """This problem's options, with `changes`, on another design."""
        options = {name: getattr(self, name) for name in ("search", "reml", "correlated_logits")}
        options |= {"family": list(self.families)} | changes
        return Problem(design, **self.response_options(np.ravel(options["family"])) | options)

    def response_options(self, families: Iterable[str]) -> dict[str, Any]:
        """The user's `event` and `reference`, where one of these families takes them."""
        taken = {option for name in families if name in self.families for option in self.families[name].options}
        return {option: getattr(self.response, option) for option in sorted(taken)}

    def family(self, model: Model) -> Family:
        """The model's family, with the model's sub-models."""
        formula = model.formula
        if not formula.parts:
            return self.families[model.family]
        key = tuple(part.name for part in formula.parts), frozenset(bar.part for bar in formula.bars if bar.part)
        if (model.family, key) not in self._variants:
            self._variants[model.family, key] = self.families[model.family].modelling(*key)
        return self._variants[model.family, key]

    def predictors(self, model: Model) -> list[Predictor]:
        """The mean, and then each sub-model."""
        formula, found, channel, coefficient = model.formula, [], 0, 0
        for name, labels, has_intercept, shifts in self.family(model).channels:
            _, terms, offsets = formula.part(name)
            absorbed = () if has_intercept else (INTERCEPT,) if name else formula.part("nominal").terms
            if absorbed:
                absorbed = tuple(dict.fromkeys((INTERCEPT, *absorbed)))
                terms = tuple(dict.fromkeys(absorbed + terms))
            columns = self.design.columns(terms)[len(self.design.columns(absorbed)) if absorbed else 0 :]
            found.append(Predictor(name, terms, columns, offsets, labels, shifts, channel, coefficient))
            channel, coefficient = channel + len(labels), coefficient + len(labels) * len(columns)
        return found

    def columns(self, model: Model) -> tuple[Column, ...]:
        """The fixed columns that each of the mean's linear predictors has a coefficient for."""
        formula = model.formula
        if formula.parts or not formula.has_intercept:
            return self.predictors(model)[0].columns
        return self.design.columns(formula.fixed)[self._absorbs_intercept[model.family] :]

    @cached_property
    def _absorbs_intercept(self) -> dict[str, bool]:
        return {name: not family.channels[0].has_intercept for name, family in self.families.items()}

    def blocks(self, model: Model) -> tuple[Block, ...]:
        """The blocks of random effects in formula order: term by term, and logit by logit within a term."""
        formula = model.formula
        key = (formula.bars, model.family, formula.parts and tuple(Part(each.name, ()) for each in formula.parts))
        if key not in self._blocks:
            channels = {each.name: tuple(each.channels) for each in self.predictors(model)} if formula.bars else {}
            self._blocks[key] = tuple(
                block for bar in formula.bars for block in self._blocks_of(bar, channels[bar.part])
            )
        return self._blocks[key]

    def _blocks_of(self, bar: Bar, channels: tuple[int, ...]) -> Iterator[Block]:
        columns, kind = self.design.coder.columns(bar.terms), COVARIANCES[bar.structure or Covariance.name]
        structure = kind(len(columns), kind.hom_by_default if bar.hom is None else bar.hom)
        pieces = list(zip(columns)) if structure.splits or not bar.correlated else [columns]
        for logits in [channels] if self.correlated_logits else zip(channels):
            for piece in pieces:
                if len(logits) > 1 and len(piece) > 1 and bar.structure:
                    raise MixsiftError(f"{bar} has a structure of its own, so its logits cannot be correlated.")
                covariance = structure if len(piece) > 1 and bar.structure else Covariance(len(piece) * len(logits))
                yield Block(bar.group, piece, logits, covariance, bar.part)

    def n_variances(self, model: Model) -> int:
        """The parameters of the random effects that cannot be negative."""
        return sum(block.covariance.n_variances for block in self.blocks(model))

    def n_params(self, model: Model) -> int:
        """Every coefficient, threshold, variance, correlation and dispersion, and no aliased column."""
        if model.formula.parts or model.formula.of_residuals:
            return sum(each.coefficients.size for each in self.predictors(model)) + self._n_others(model)
        key = model.formula.bars, model.family
        if key not in self._sizes:
            self._sizes[key] = len(self.families[model.family].logits), self._n_others(model)
        logits, others = self._sizes[key]
        return len(self.columns(model)) * logits + others

    def _n_others(self, model: Model) -> int:
        term = model.formula.repeated
        own = len(self.family(model).extras) + (self.visits.structure(term.structure).n_params if term else 0)
        return own - bool(model.formula.known) + sum(block.covariance.n_params for block in self.blocks(model))

    def coefficient_names(self, model: Model) -> list[str]:
        return [name for each in self.predictors(model) for name in each.names(each.columns)]

    def coefficient_terms(self, model: Model) -> list[tuple[str, Term]]:
        """The sub-model and the term of each coefficient."""
        return [
            (each.name, column.term) for each in self.predictors(model) for column in each.columns * len(each.labels)
        ]

    def separated_terms(self, model: Model, separated: Sequence[int]) -> list[tuple[str, Term]]:
        """The terms, other than the mean's intercept, that the rows `separated` of an estimate's `vcov` belong to."""
        terms = self.coefficient_terms(model)
        return [each for each in dict.fromkeys(terms[at] for at in separated if at < len(terms)) if any(each)]

    def effect_names(self, model: Model, block: Block) -> list[str]:
        labels = [label for each in self.family(model).channels for label in each.labels]
        return [prefixed(labels[k], column.name) for k in block.logits for column in block.columns]

    def _drop_oversized_extras(self, formulas: Sequence[Formula]) -> None:
        """Leave out the families that `auto` adds beside its first choice, where they are past a limit."""
        columns = max((len(self.design.coder.columns(bar.terms)) for each in formulas for bar in each.bars), default=0)
        for name, family in list(self.families.items())[1:]:
            if len(family.logits) > 1 and columns * len(family.logits) > limits.EFFECTS_PER_TERM:
                del self.families[name]

    def _check_residuals(self) -> None:
        formula = self.design.formula
        for family in self.families.values() if formula.of_residuals else ():
            if not (family.normal and family.mean_is_inverse_link):
                term = formula.repeated
                remedy = (
                    f"a random term such as ar1(0 + factor({term.visit}) | {term.group_name})" if term else "no se()"
                )
                raise MixsiftError(
                    f"{term or 'se()'} describes gaussian residuals, which the {family.name} family does not have. "
                    f"Use family='gaussian', of log(y) if need be, or {remedy}."
                )
        for model in self.models_of(next(iter(self.families)), self.formulas or [formula]) if formula.repeated else ():
            if not self.is_linear(model):
                raise MixsiftError("Beside repeated(), the only sub-model can be disp(), without random terms.")
            self._n_others(model)

    def _check_random_part(self, model: Model) -> None:
        design, family = self.design, self.families[model.family]
        for bar in model.formula.bars:
            if bar.part == "nominal":
                raise MixsiftError(f"Thresholds cannot have a random term, as in {bar}. Move it to the mean.")
            columns = design.coder.columns(bar.terms)
            logits = len(family.logits)
            if len(columns) * logits > limits.EFFECTS_PER_TERM:
                raise MixsiftError(
                    f"{bar} has {len(columns) * logits} random effects for each group; the limit is "
                    f"{limits.EFFECTS_PER_TERM}. For a factor with many levels, write (1 | group:factor)."
                )
            levels = len(design.variables.group(bar.group).levels)
            has_residual = family.normal and not bar.part and not model.formula.known
            if has_residual and not self.search and bar.correlated and not bar.structure:
                _require_replicates(design, bar)
            if has_residual and levels == design.n and INTERCEPT in bar.terms:
                raise MixsiftError(
                    f"Every level of {bar.group_name} has one row, so its variance cannot be told from the residual."
                )
            for column in columns:
                if column.parts and not design.values(column).any():
                    raise MixsiftError(f"The random slope {column.name} in {bar} is zero in every row used.")


def _require_replicates(design: Design, bar: Bar) -> None:
    """A free covariance of a factor's levels already holds the residual variance of a level that has one row."""
    (name, *others), groups = [name for term in bar.terms for name in term] or [""], design.variables.group(bar.group)
    visits = design.variables[name] if name and not others else None
    if isinstance(visits, Labels) and np.bincount(groups.codes * len(visits.levels) + visits.codes).max() == 1:
        raise MixsiftError(
            f"No {bar.group_name} has two rows for one {name}, so {bar} cannot be told from the residual. For any "
            f"covariance between visits, write repeated({name} | {bar.group_name}) in its place."
        )
