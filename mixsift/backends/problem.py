"""The description of data and models that every backend reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.errors import MixsiftError
from mixsift.families.base import Family, Response
from mixsift.families.choice import bind
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design
from mixsift.formulas.terms import INTERCEPT, Bar, Formula, Term


class Model(NamedTuple):
    """One candidate: a formula, and the full name of a family."""

    formula: Formula
    family: str


class Block(NamedTuple):
    """Random effects of one grouping factor that share an unstructured covariance matrix.

    Its effects are `columns` for each of `logits`, logit by logit.
    """

    group: Term
    columns: tuple[Column, ...]
    logits: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.columns) * len(self.logits)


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
        self.response = Response(name, variables[name], design.weights, variables.positions, event, reference)
        self.families: dict[str, Family] = bind(family, self.response, search=search)
        first = next(iter(self.families.values()))
        if reml and first.kind != "gaussian":
            raise MixsiftError(f"REML is for the gaussian family only, not for {first.name}.")
        self.reml = first.kind == "gaussian" and (reml is None or bool(reml))
        self.formulas = tuple(formulas)
        """The candidates, if the user listed them."""
        self.sample_size = float(first.frequencies.sum())
        """The n of BIC, AICc and HQIC: the rows, or the sum of frequency weights."""
        self._blocks: dict[tuple[tuple[Bar, ...], str], tuple[Block, ...]] = {}
        self._variances: dict[tuple[tuple[Bar, ...], str], int] = {}
        if family in ("auto", ["auto"], ("auto",)):
            self._drop_oversized_extras(formulas or [design.formula])
        self.widest = [Model(formula, name) for name in self.families for formula in formulas or [design.formula]]
        """The models that all others are nested in: the fullest of each family, or each of the listed `formulas`."""
        for model in self.widest:
            self._check_random_part(model)

    def variant(self, formula: Formula | None = None, rows: pd.DataFrame | None = None, **changes: Any) -> "Problem":
        """This problem with another fullest formula, other `rows` or other constructor arguments.

        By default the rows are the same. `weights=` goes with `rows`.
        """
        design = self.design
        if formula is not None or rows is not None:
            weights = changes.pop("weights", design.weights)
            frame = design.frame if rows is None else rows
            design = Design(formula or design.formula, frame, weights, design.variables.functions, checked=False)
            if rows is None:
                design.n_dropped, design.missing = self.design.n_dropped, self.design.missing
                design.weights_name, design.empty_categories = self.design.weights_name, self.design.empty_categories
        options: dict[str, Any] = {
            "family": list(self.families),
            "search": self.search,
            "formulas": self.formulas if formula is None else (),
            "reml": self.reml,
            "correlated_logits": self.correlated_logits,
        } | changes
        kinds = {name.partition("(")[0] for name in np.ravel(options["family"])}
        options.setdefault("event", self.response.event if "binomial" in kinds else None)
        options.setdefault("reference", self.response.reference if "multinomial" in kinds else None)
        return Problem(design, **options)

    def fixed_terms(self, model: Model) -> tuple[Term, ...]:
        """The fixed terms as they are coded. Thresholds act as an intercept, whatever the formula says."""
        if self.families[model.family].has_intercept or model.formula.has_intercept:
            return model.formula.fixed
        return (INTERCEPT, *model.formula.fixed)

    def columns(self, model: Model) -> tuple[Column, ...]:
        """The fixed columns that each linear predictor has a coefficient for."""
        if self.families[model.family].has_intercept:
            return self.design.columns(model.formula.fixed)
        return self.design.columns(self.fixed_terms(model))[1:]

    def blocks(self, model: Model) -> tuple[Block, ...]:
        """The blocks of random effects in formula order: term by term, and logit by logit within a term."""
        key = (model.formula.bars, model.family)
        if key not in self._blocks:
            every = tuple(range(len(self.families[model.family].logits)))
            blocks = []
            for bar in model.formula.bars:
                columns = self.design.coder.columns(bar.terms)
                for logits in [every] if self.correlated_logits else [(each,) for each in every]:
                    parts = [columns] if bar.correlated else [(each,) for each in columns]
                    blocks += [Block(bar.group, part, logits) for part in parts]
            self._blocks[key] = tuple(blocks)
        return self._blocks[key]

    def n_effects(self, model: Model) -> int:
        """The random effects over all blocks, each of which has a variance."""
        return sum(block.size for block in self.blocks(model))

    def n_params(self, model: Model) -> int:
        """Every coefficient, threshold, variance, correlation and dispersion, and no aliased column."""
        family, key = self.families[model.family], (model.formula.bars, model.family)
        if key not in self._variances:
            self._variances[key] = sum(block.size * (block.size + 1) // 2 for block in self.blocks(model))
        return len(self.columns(model)) * len(family.logits) + len(family.extra_names) + self._variances[key]

    def coefficient_names(self, model: Model) -> list[str]:
        return self.names_of(model, self.columns(model))

    def names_of(self, model: Model, columns: Sequence[Column]) -> list[str]:
        """The names of the coefficients that these columns would have in the model's family."""
        return self._names(model, columns, range(len(self.families[model.family].logits)))

    def coefficient_terms(self, model: Model) -> list[Term]:
        """The term of each coefficient."""
        return [column.term for column in self.columns(model)] * len(self.families[model.family].logits)

    def separated_terms(self, model: Model, separated: Sequence[int]) -> list[Term]:
        """The terms, other than the intercept, that the rows `separated` of an estimate's `vcov` belong to."""
        terms = self.coefficient_terms(model)
        return [term for term in dict.fromkeys(terms[at] for at in separated if at < len(terms)) if term]

    def effect_names(self, model: Model, block: Block) -> list[str]:
        return self._names(model, block.columns, block.logits)

    def _names(self, model: Model, columns: Sequence[Column], logits: Sequence[int]) -> list[str]:
        family = self.families[model.family]
        prefixes = [f"{family.logits[k]}:" if family.kind == "multinomial" else "" for k in logits]
        return [prefix + column.name for prefix in prefixes for column in columns]

    def _drop_oversized_extras(self, formulas: Sequence[Formula]) -> None:
        """Leave out the families that `auto` adds beside its first choice, where they are past a limit."""
        columns = max((len(self.design.coder.columns(bar.terms)) for each in formulas for bar in each.bars), default=0)
        for name, family in list(self.families.items())[1:]:
            if len(family.logits) > 1 and columns * len(family.logits) > limits.EFFECTS_PER_TERM:
                del self.families[name]

    def _check_random_part(self, model: Model) -> None:
        design, family = self.design, self.families[model.family]
        for bar in model.formula.bars:
            columns = design.coder.columns(bar.terms)
            logits = len(family.logits)
            if len(columns) * logits > limits.EFFECTS_PER_TERM:
                raise MixsiftError(
                    f"{bar} has {len(columns) * logits} random effects for each group; the limit is "
                    f"{limits.EFFECTS_PER_TERM}. For a factor with many levels, write (1 | group:factor)."
                )
            levels = len(design.variables.group(bar.group).levels)
            if family.kind == "gaussian" and levels == design.n and INTERCEPT in bar.terms:
                raise MixsiftError(
                    f"Every level of {bar.group_name} has one row, so its variance cannot be told from the residual."
                )
            for column in columns:
                if column.parts and not design.values(column).any():
                    raise MixsiftError(f"The random slope {column.name} in {bar} is zero in every row used.")
