"""Where we choose the splits, one picture never falls in two of them.

Articles that share a picture go together. A picture that would tie too many together, such as a
logo, goes to train by itself. A split that the data set gives is never changed.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

MAX_GROUP = 10  # articles, or a tenth of all if that is more


class Placing(NamedTuple):
    split: str  # the article's
    pictures: list[str]  # the split of each


def settle(
    proposed: Mapping[str, str], pictures: Mapping[str, list[str]], given: Mapping[str, str]
) -> dict[str, Placing]:
    """The articles that have to move, by id.

    `proposed` has the split that a hash gives each article, and `pictures` a name for each of its
    pictures. `given` has the splits that the data set gives to any pictures, by those names.
    """
    articles_of = defaultdict(list)
    for article, names in pictures.items():
        for name in dict.fromkeys(names):
            articles_of[name].append(article)

    split_of = {}
    for group in groups(list(proposed), list(articles_of.values())):
        fixed = (given[name] for article in group for name in pictures[article] if name in given)
        split_of.update(dict.fromkeys(group, next(fixed, proposed[min(group)])))

    home = {}
    for name, articles in articles_of.items():
        splits = {split_of[article] for article in articles}
        home[name] = given.get(name) or (splits.pop() if len(splits) == 1 else "train")

    moves = {}
    for article, names in pictures.items():
        homes = [home[name] for name in names]
        if set(homes) - {proposed[article]}:
            moves[article] = Placing(homes[0] if len(set(homes)) == 1 else split_of[article], homes)
    return moves


def groups(articles: list[str], ties: list[list[str]]) -> list[list[str]]:
    """The articles that are tied to each other, directly or through others."""
    limit = max(MAX_GROUP, len(articles) // 10)
    group_of = {article: [article] for article in articles}
    for tie in sorted(ties, key=len):
        met = {group_of[article][0]: group_of[article] for article in tie}.values()
        if sum(map(len, met)) <= limit:
            largest, *others = sorted(met, key=len, reverse=True)
            for other in others:
                largest += other
                group_of.update(dict.fromkeys(other, largest))
    return [group for article, group in group_of.items() if group[0] == article]
