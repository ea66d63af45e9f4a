"""What a report opens with: the model, how sure its choice is, its effects, and what speaks against it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mixsift.errors import listing
from mixsift.inference.fitted import Fitted
from mixsift.inference.hypotheses.selective import search_notes
from mixsift.inference.hypotheses.wald import tidy
from mixsift.report.cells import cell
from mixsift.report.document import Facts, Section, Table
from mixsift.report.headings import heading
from mixsift.results.boundaries import boundaries
from mixsift.results.reproduction import family_in_words
from mixsift.selection.conclusions import views
from mixsift.selection.ranking import Ranking

_MOST_EFFECTS = 25
_CLOSE, _DOUBTFUL = 2.0, (0.1, 0.9)


def of_fit(fit: Fitted, sections: Sequence[Section]) -> Section:
    """`sections` are the report's, which hold the checks."""
    return Section("Result", [Facts([("Model", fit.formula), *_facts(fit)]), *_effects(fit), *_checks(sections)])


def of_ranking(ranking: Ranking, sections: Sequence[Section]) -> Section:
    best = ranking.best
    facts = [("Best model", best.formula), *_facts(best), *_certainty(ranking)]
    return Section("Result", [Facts(facts), *_effects(best), *_checks(sections)])


def _facts(fit: Fitted) -> list[tuple[str, object]]:
    facts: list[tuple[str, object]] = [
        ("Family", "; ".join(filter(None, [family_in_words(fit.family), fit.likelihood.description]))),
        ("Observations", f"{fit.nobs:,}" + f", after {fit.n_dropped:,} were dropped" * bool(fit.n_dropped)),
    ]
    caution = " ".join([f"The fit is {fit.status}: {fit.note.rstrip('.')}.", *boundaries(fit)])
    return facts + ([("Caution", caution)] if fit.status != "ok" else [])


def _certainty(ranking: Ranking) -> list[tuple[str, object]]:
    table = ranking.table[ranking.table["status"] != "failed"]
    if len(table) < 2:
        return [("Candidates", ranking.scope)]
    criterion, close = heading(ranking.criterion), int((table["delta"] < _CLOSE).sum()) - 1
    needed = min(int(np.searchsorted(table["weight"].cumsum(), 0.95)) + 1, len(table))
    sure = f"It has {table['weight'].iloc[0]:.0%} of the weight, by {criterion}"
    sure += f"; it takes {needed:,} models to reach 95%." if needed > 1 else "."
    sure += f" {close:,} other{'s are' if close > 1 else ' is'} within {_CLOSE:g} of it." if close else ""
    rival = table.iloc[1]
    family = f", {family_in_words(rival['family'])}" * (rival["family"] != table["family"].iloc[0])
    weights = views.importance(ranking)["importance"]
    doubtful = listing(f"{term} ({share:.0%})" for term, share in weights[weights.between(*_DOUBTFUL)].items())
    facts = {
        "Candidates": ranking.scope,
        "How sure": sure,
        "Runner-up": f"{rival['formula']}{family}; {rival['delta']:.1f} behind",
        "In doubt": doubtful and f"{doubtful}, by the weight of the models that have each",
    }
    return [(name, value) for name, value in facts.items() if value]


def _effects(fit: Fitted) -> list[str | Table]:
    """The coefficients other than intercepts, the mean's as ratios where the link gives them."""
    terms, ratio = fit.problem.coefficient_terms(fit.model), fit.likelihood.mean_link.ratio
    has_term = np.array([bool(term) for _, term in terms], bool)
    if not has_term.any():
        return ["The model has no fixed predictors."]
    table = tidy(fit)
    numbers = table[["estimate", "lower", "upper"]].where(table.se.notna())
    if ratio:
        with np.errstate(over="ignore"):
            numbers[fit.is_slope] = np.exp(numbers[fit.is_slope])
    is_mixed = bool(ratio) and (has_term & ~fit.is_slope).any()
    columns = {
        ratio.capitalize() + " or estimate" * bool(is_mixed) or "Estimate": numbers.estimate.map(cell),
        "95% interval": [f"{cell(low)} to {cell(high)}" * (not np.isnan(low)) for _, low, high in numbers.to_numpy()],
    }
    if "p" in table:
        columns["p"] = table["p"].map(lambda p: cell(p, "p"))
    shown = pd.DataFrame(columns, table.index.rename("Term"))[has_term]
    notes = [
        "Coefficients of sub-models, such as zi:, are estimates on their own link's scale." * bool(is_mixed),
        "A term inside an interaction is its effect where the others' columns are zero."
        * any(len(term) > 1 for _, term in terms),
        f"These are the first {_MOST_EFFECTS} of {len(shown):,}." * (len(shown) > _MOST_EFFECTS),
        *search_notes(fit),
        *fit.remarks,
    ]
    return [Table(shown.head(_MOST_EFFECTS), ()), *filter(None, [" ".join(filter(None, notes))])]


def _checks(sections: Sequence[Section]) -> list[str | Facts]:
    for section in (each for each in sections if each.title == "Checks"):
        table = next(part.frame for part in section.parts if isinstance(part, Table))
        failed, passed = (set(table["check"][table["result"] == each]) for each in ("fails", "passes"))
        told = [item for part in section.parts if isinstance(part, Facts) for item in part.items if item[0] in failed]
        if failed:
            return [Facts([(f"Failed check: {name}", meaning) for name, meaning in told])]
        return [f"None of the {len(passed)} checks that could be run failed."] if passed else []
    return []
