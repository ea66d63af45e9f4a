"""The small data sets that ship with mixsift."""

from importlib import resources
from typing import NamedTuple

import pandas as pd

from mixsift.errors import unknown


class _Example(NamedTuple):
    credit: str
    ordered: tuple[str, tuple[object, ...]] | None = None


EXAMPLES = {
    "contraception": _Example(
        "Contraceptive use of 1,934 women in 60 districts. Bangladesh Fertility Survey, Huq and Cleland (1990); "
        "from the R package mlmRev (GPL-2 or later)."
    ),
    "epilepsy": _Example(
        "Seizure counts of 59 patients at four visits. Thall and Vail (1990); from the R package MASS (GPL-2 or GPL-3)."
    ),
    "inject": _Example(
        "Simulated data: injection frequency of 9,824 people at 20 sites. The shape, intercepts, region effects and "
        "variances follow a published study; no row describes a real person.",
        ("inject", ("light", "medium", "heavy")),
    ),
    "sleepstudy": _Example(
        "Reaction times of 18 people over ten days of restricted sleep. Belenky et al. (2003); from the R package "
        "lme4 (GPL-2 or later)."
    ),
    "wine": _Example(
        "Bitterness of wine as rated by nine judges. Randall (1989); from the R package ordinal (GPL-2 or later).",
        ("rating", (1, 2, 3, 4, 5)),
    ),
}


def example(name: str) -> pd.DataFrame:
    """An example data set, with its source in `attrs["credit"]`.

    `contraception`, `epilepsy`, `sleepstudy` and `wine` are real; `inject` is simulated.
    """
    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    credit, ordered = EXAMPLES[name]
    with resources.files(__package__).joinpath("example_files", f"{name}.csv").open("rb") as file:
        data = pd.read_csv(file)
    if ordered:
        data[ordered[0]] = pd.Categorical(data[ordered[0]], ordered[1], ordered=True)
    data.attrs["credit"] = credit
    return data
