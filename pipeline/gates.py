"""Do MSSRD's gates find a draft's errors? Only the toy shop has known contents to tell by.

The paper says that R is low on a word that the draft invented, and 1 - R high on a region that it
left out. Each claim gets an area under the ROC curve: the chance that the gate ranks an error
above a right case. A word is set only against the same word in other drafts, and a tray against
trays of the same kind, so a gate gains nothing by disliking one word, or by liking the image grid.
"""

from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple

import torch

from metrics import percentage
from pipeline.examples import Example, Record
from sources import toy_shop
from support.device import autocast

AT_ONCE = 64  # pictures


class Case(NamedTuple):
    """A word of a draft, or a tray of a picture."""

    name: str  # the word, or the tray's kind
    wrong: bool  # invented, or left out
    suspicion: float  # 1 - R, for both


def measure(captioner: Any, articles: list[list[Example]], records: list[Record]) -> Record:
    """The `gates` of metrics.json, as they judge stage 0; or nothing, where none can be measured.

    Two controls should be near 50. One has new weights. In the other, the words meet another
    picture, and the trays another draft: it shows what is given away by place or by looks alone.
    """
    examples, config = list(chain(*articles)), captioner.config
    gated = config.stages and config.gate != "open"
    known = all(each.article.id.startswith(toy_shop.ID_PREFIX) for each in examples)
    if not gated or config.draft == "blank" or not known:
        return {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        untrained = captioner.new_model().again.to(captioner.inputs.device).eval()
    drafts, others = [record["stages"][0] for record in records], [*examples[1:], examples[0]]
    trays = [toy_shop.kinds(record["references"][0]) for record in records]

    def cases(again: Any, seen: list[Example], read: list[str]) -> tuple[list[Case], list[Case]]:
        """The gates are those of what is `seen` and `read`; the errors are the real draft's."""
        words, regions = [], []
        for draft, true, (kept, missed) in zip(drafts, trays, gates(captioner, again, seen, read)):
            for word, r in kept:
                if kind := toy_shop.KIND_OF.get(word.lower()):
                    words.append(Case(word, kind not in true, 1 - r))
            # A picture's first regions are its trays, in the order of its reference.
            said, found = toy_shop.kinds(draft), true[: config.max_objects]
            regions += [Case(kind, kind not in said, x) for kind, x in zip(found, missed)]
        return words, regions

    again = captioner.model.again
    own, new = cases(again, examples, drafts), cases(untrained, examples, drafts)
    mixed = cases(again, others, drafts)[0], cases(again, examples, [*drafts[1:], drafts[0]])[1]
    return {
        "gates": {
            name: {"errors": sum(case.wrong for case in own[i]), "auc": area(own[i])}
            | {"untrained": area(new[i]), "mismatched": area(mixed[i])}
            for i, name in enumerate(("words", "regions"))
        }
    }


@torch.no_grad()
def gates(
    captioner: Any, again: Any, examples: list[Example], drafts: list[str]
) -> list[tuple[list[tuple[str, float]], list[float]]]:
    """For each picture, its draft's words with their R, and its regions' 1 - R."""
    found, device, spelt = [], captioner.inputs.device, captioner.vocabulary.words
    for start in range(0, len(examples), AT_ONCE):
        regions = captioner.model.centred(captioner.regions(examples[start : start + AT_ONCE]))
        rows = captioner.rows(drafts[start : start + AT_ONCE], device)
        with autocast(device):
            selected = again.select(rows, regions)
        for row, kept, missed in zip(rows.tolist(), selected.words, selected.regions):
            found.append(([(spelt[n], r) for n, r in zip(row, kept.tolist())], missed.tolist()))
    return found


def area(cases: list[Case]) -> float | None:
    """× 100, over all pairs of a wrong and a right case of one name. A tie counts half."""
    groups, tallies = defaultdict(list), []
    for name, wrong, suspicion in cases:
        groups[name, wrong].append(suspicion)
    for name in {case.name for case in cases}:
        gaps = torch.tensor(groups[name, True])[:, None] - torch.tensor(groups[name, False])
        tallies.append((int((1 + gaps.sign()).sum()), 2 * gaps.numel()))
    return percentage(tallies)
