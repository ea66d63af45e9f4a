"""Which variance, correlation or direction makes a fit singular."""

import itertools

import numpy as np

from mixsift.errors import listing
from mixsift.inference.fitted import Fitted

_FLAT = 1e-5
"""The SD, among effects scaled to 1, below which a combination of them counts as constant."""


def boundaries(fit: Fitted) -> list[str]:
    """A sentence for each way in which a block of random effects is at its boundary."""
    found = []
    for block, factor in zip(fit.problem.blocks(fit.model), fit.estimate.factors, strict=True) if fit.singular else ():
        names, sds = np.array(fit.problem.effect_names(fit.model, block)), np.linalg.norm(factor, axis=1)
        if not sds.all():
            found.append(f"Among the levels of {block.name}, the variance of {listing(names[sds == 0])} is zero.")
        names, unit = names[sds > 0], factor[sds > 0] / sds[sds > 0, None]
        if len(names) < 2:
            continue
        axes, spreads, _ = np.linalg.svd(unit)
        flat, correlations = axes[:, spreads < _FLAT], unit @ unit.T
        pairs = [
            pair for pair in itertools.combinations(range(len(names)), 2) if 1 - abs(correlations[pair]) < _FLAT**2
        ]
        if len(pairs) == flat.shape[1] == 1:
            first, second = names[list(pairs[0])]
            found.append(f"In {block.name}, the correlation of {first} with {second} is {correlations[pairs[0]]:+.0f}.")
        elif flat.size:
            involved = names[np.linalg.norm(flat, axis=1) > 1e-3]
            count = len(involved) - flat.shape[1]
            found.append(
                f"In {block.name}, the {len(involved)} effects {listing(involved)} vary in only {count} "
                f"direction{'s' * (count > 1)}, so some follow from the others."
            )
    return found
