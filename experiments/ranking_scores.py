"""From the raters' answers to ConCaps's Table 7: mean ranks, their intervals, and agreement.

Shapes: R raters, N articles, S systems.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from pipeline.bootstrap import interval
from report.results import number, ranged
from sources.files import fold, read_json
from support.console import UserError, notice, printable

ASPECTS = {
    "informativeness": "How much do the captions tell you that is true of these pictures?",
    "coherence": "How well do the three captions go together?",
    "overall": "Which set would you print?",
}
Key = dict[str, Any]


def read_key(path: Path) -> Key:
    match key := read_json(path):
        case {"page": str(), "systems": [_, _, *_] as systems, "articles": [_, *_] as articles}:
            if all(is_order(article, len(systems)) for article in articles):
                return key
    raise UserError(f"{path} is not a key; give the .key.json that `make` wrote, then the answers")


def is_order(article: Any, systems: int) -> bool:
    order = article.get("order") if isinstance(article, dict) else None
    return are_numbers(order, range(systems), systems) and len(set(order or ())) == systems


def are_numbers(values: Any, allowed: range, count: int) -> bool:
    listed = isinstance(values, list) and len(values) == count
    return listed and all(type(value) is int and value in allowed for value in values)


def read_answers(paths: list[Path], key: Key) -> np.ndarray:
    """Each system's rank, (R, aspects, N, S), or NaN where an answer is missing."""
    ranks = np.full((len(paths), len(ASPECTS), len(key["articles"]), len(key["systems"])), np.nan)
    raters: dict[str, Path] = {}
    for path, own in zip(paths, ranks):
        match read_json(path):
            case {"page": page, "rater": str(rater), "answers": list(answers)}:
                name = fold(printable(rater))
            case _:
                raise UserError(f"{path} holds no answers; give the file that the page saved")
        if page != key["page"]:
            raise UserError(f"{path} answers another page; give that page's key, or leave it out")
        if name in raters:
            raise UserError(
                f"{path} repeats the rater {rater[:40]!r} of {raters[name]}; leave one file out, "
                'or if they are two people, change one "rater"'
            )
        raters[name] = path
        for row, article, given in checked(answers, key, path):
            # Sets that tie share the places that they fill: 1, 1, 2 becomes 1.5, 1.5, 3.
            own[row, article, key["articles"][article]["order"]] = rankdata(given)
        for aspect, gaps in zip(ASPECTS, np.isnan(own[..., 0])):
            if numbers := ", ".join(map(str, np.flatnonzero(gaps) + 1)):
                notice(f"Warning: {path} is missing {aspect} for article(s) {numbers}.")
    if np.isnan(ranks).all():
        raise UserError("no answer is complete; rank every set of an article, and save again")
    return ranks


def checked(answers: list[Any], key: Key, path: Path) -> Iterator[tuple[int, int, list[int]]]:
    """The aspect's number, the article's from 0, and the ranks, of each answer that is complete."""
    seen, systems = set(), len(key["systems"])
    for place, answer in enumerate(answers, 1):
        fields: Any = answer if isinstance(answer, dict) else {}
        article, aspect, ranks = map(fields.get, ("article", "aspect", "ranks"))
        where = f"{path}, answer {place}: {aspect!r:.40} for article {article!r:.40}"
        if aspect not in list(ASPECTS) or not are_numbers(
            [article], range(1, len(key["articles"]) + 1), 1
        ):
            raise UserError(f"{where} is not on the page; delete it, or save the answers again")
        if (article, aspect) in seen:
            raise UserError(f"{where} is repeated; delete one, or save the answers again")
        seen.add((article, aspect))
        if are_numbers(ranks, range(1, systems + 1), systems):
            yield list(ASPECTS).index(aspect), article - 1, ranks
        elif not (isinstance(ranks, list) and None in ranks):  # the rater has not finished it
            raise UserError(f"{where} needs {systems} ranks from 1 to {systems}; save it again")


def alpha(ratings: np.ndarray) -> float | None:
    """Krippendorff's α for intervals, of (R, things) ratings with NaN for those not given."""
    shared = ratings[:, np.isfinite(ratings).sum(0) > 1]
    values = shared[np.isfinite(shared)]
    if len(set(values)) < 2:
        return None
    # α = 1 - (the variance among the ratings of one thing) / (the variance among all ratings)
    within = np.average(np.nanvar(shared, 0, ddof=1), weights=np.isfinite(shared).sum(0))
    return float(1 - within / values.var(ddof=1))


def mean_rank(ranks: np.ndarray) -> dict[str, Any]:
    """Of one system's (R, N) ranks. The interval draws articles again, and keeps the raters."""
    tallies = list(zip(np.nansum(ranks, 0), np.isfinite(ranks).sum(0)))
    return dict(zip(("rank", "interval"), interval(tallies)))


def scores(key: Key, ranks: np.ndarray) -> dict[str, Any]:
    aspects = dict(zip(ASPECTS, ranks.swapaxes(0, 1)))  # (R, N, S) each
    return {
        "raters": len(ranks),
        "articles": len(key["articles"]),
        "missing": int(np.isnan(ranks[..., 0]).sum()),
        "synthetic": bool(key.get("synthetic")),
        "systems": {
            str(system): {aspect: mean_rank(each[..., i]) for aspect, each in aspects.items()}
            for i, system in enumerate(key["systems"])
        },
        "agreement": {
            aspect: alpha(each.reshape(len(each), -1)) for aspect, each in aspects.items()
        },
    }


def table(result: dict[str, Any]) -> str:
    rows = [["Method", *map(str.capitalize, ASPECTS)]]
    for system, cells in result["systems"].items():
        rows.append([printable(system), *(ranged(*cell.values()) for cell in cells.values())])
    rows.append(["Raters' agreement", *map(number, result["agreement"].values())])
    widths = [max(map(len, column)) for column in zip(*rows)]
    facts = "{raters} rater(s), {articles} articles{kind}, {missing} answer(s) missing and left out"
    return "\n".join(
        [
            facts.format(**result, kind=" (synthetic)" * result["synthetic"]),
            "",
            *("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
            "",
            "Mean rank, where 1 is best, with its 95% interval over articles.",
            "Agreement is Krippendorff's alpha: 1 is full, 0 is chance. It needs two raters.",
        ]
    )
