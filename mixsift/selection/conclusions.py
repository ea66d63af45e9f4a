"""What a ranking says beyond its winner."""

from typing import Self

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.selection.importance import shares
from mixsift.selection.ranking import Ranking


class Conclusions(Ranking):
    """Conclusions that draw on every row of `table`. Each says so when that is not every candidate."""

    def importance(self) -> pd.DataFrame:
        """For each fixed term, random effect and family, the summed weight of the models that have it."""
        fitted = np.flatnonzero(self.table["status"] != "failed")
        weights = self.table["weight"].to_numpy()[fitted]
        table = shares(self.problem, [self.models[row] for row in fitted], weights, "importance")
        table.attrs["scope"] = self.scope
        if len(self) < self.n_candidates:
            table.columns.name = f"over the {len(self):,} models kept"
        return table

    def confidence_set(self, level: float = 0.95) -> Self:
        """The fewest best models whose weights reach `level`, with any that tie with the last, as a ranking."""
        if not 0 < level < 1:
            raise MixsiftError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
        weights = self.table["weight"].to_numpy()
        descending = np.sort(weights)[::-1]
        least = descending[np.searchsorted(np.cumsum(descending), level * weights.sum() - 1e-12)]
        return self.restricted(np.flatnonzero(weights >= least).tolist(), f"the {100 * level:g}% confidence set")
