"""Bootstrap intervals. Articles are resampled whole, since their captions go together."""

from collections.abc import Sequence

import numpy as np

from metrics import Tally

DRAWS = 2000


def paired_interval(ours: Sequence[Tally], theirs: Sequence[Tally]) -> tuple[float, ...] | None:
    """The gain of one pooled score over another, then the two ends of its 95% interval.

    A score is the sum of the articles' first numbers over the sum of their second ones.
    """
    tallies = np.array([ours, theirs], dtype=float)  # (2 systems, articles, 2)
    rng, articles = np.random.default_rng(0), len(ours)

    def gain(chosen: np.ndarray) -> float | None:
        (a, m), (b, n) = tallies[:, chosen].sum(1)
        return float(a / m - b / n) if m and n else None

    whole = gain(np.arange(articles))
    if whole is None:
        return None
    gains = (gain(rng.integers(articles, size=articles)) for _ in range(DRAWS))
    return whole, *np.percentile([g for g in gains if g is not None], (2.5, 97.5)).tolist()


def interval(tallies: Sequence[Tally]) -> tuple[float | None, list[float] | None]:
    """One pooled score, and its 95% interval. That takes two articles that count."""
    counted = [tally for tally in tallies if tally[1]]
    found = paired_interval(counted, [(0, 1)] * len(counted)) if counted else None
    return found[0] if found else None, list(found[1:]) if found and len(counted) > 1 else None
