"""Bootstrap intervals. Articles are resampled whole, since their captions go together."""

import warnings
from collections.abc import Sequence

import numpy as np

from metrics import Tally

DRAWS = 2000


def paired_interval(ours: Sequence[Tally], theirs: Sequence[Tally]) -> tuple[float, ...] | None:
    """The gain of one pooled score over another, then the two ends of its 95% interval.

    A score is the sum of the articles' first numbers over the sum of their second ones. A
    single article gives no interval.
    """
    from scipy.stats import bootstrap  # late, as it takes a second

    def gain(
        a: np.ndarray, m: np.ndarray, b: np.ndarray, n: np.ndarray, axis: int = -1
    ) -> np.ndarray:
        return a.sum(axis) / m.sum(axis) - b.sum(axis) / n.sum(axis)

    columns = [*np.array(ours, float).T, *np.array(theirs, float).T]
    if not (len(ours) and columns[1].any() and columns[3].any()):
        return None
    whole = float(gain(columns[0], columns[1], columns[2], columns[3]))
    if len(ours) == 1:
        return (whole,)
    with warnings.catch_warnings(action="ignore"):  # a draw may hold no article that counts
        found = bootstrap(
            columns, gain, n_resamples=DRAWS, batch=100, paired=True, method="percentile", rng=0
        )
    return whole, *np.nanpercentile(found.bootstrap_distribution, (2.5, 97.5)).tolist()


def interval(tallies: Sequence[Tally]) -> tuple[float | None, list[float] | None]:
    """One pooled score, and its 95% interval. That takes two articles that count."""
    counted = [tally for tally in tallies if tally[1]]
    found = paired_interval(counted, [(0, 1)] * len(counted)) if counted else None
    return found[0] if found else None, list(found[1:]) if found and len(counted) > 1 else None
