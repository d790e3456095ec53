"""Scores and sample captions, laid out for a terminal."""

from itertools import groupby
from typing import Any

from support.console import labelled, printable

COLUMNS = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge": "ROUGE-L",
    "cider": "CIDEr",
    "facts": "Facts",
    "ne_precision": "Entity P",
    "ne_recall": "Entity R",
    "agreement": "Agreement",
    "horicoh1": "HoriCoh1",
    "horicoh2": "HoriCoh2",
}
CLAIMS = {"words": "Low R on {:,} invented words", "regions": "High 1 - R on {:,} omitted trays"}


def unchosen(found: dict[str, Any]) -> str:
    """The name of what a result or a record has without the second level: its first candidates."""
    return "first draft" if found.get("drafts") else "plain beam"


def score_rows(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A row for each of MSSRD's stages, for each level of ConCaps's search, or for the system."""
    if "plain_beam" in result:
        return {unchosen(result): result["plain_beam"], "two-level": result}
    stages = [*result["stages"][:-1], result] if result.get("stages") else []
    rows = {f"stage {i}": scores for i, scores in enumerate(stages)}
    return rows or {result.get("system", "this run"): result}


def table(result: dict[str, Any]) -> str:
    """Those rows, under what was scored and how."""
    rows = score_rows(result)
    keys, margin = [key for key in COLUMNS if key in result], max(map(len, rows))

    facts = [f"{result['images']:,} images", f"{result['protocol']} protocol"]
    if "data" in result:
        kind = " (synthetic)" if result["synthetic"] else ""
        split = f", {result['split']} split" if "split" in result else ""
        facts.insert(0, f"{result['data']}{kind}{split}")
    labels = {"decode": "{} decoding", "shuffle": "{} shuffled", "tagger": "entities by {}"}
    facts += [label.format(result[key]) for key, label in labels.items() if result.get(key)]

    lines = ["; ".join(facts), "", " " * margin + "".join(f"{COLUMNS[key]:>10}" for key in keys)]
    for name, scores in rows.items():
        last = name == list(rows)[-1]  # what is scored only once, such as entities, is its own
        cells = (number((result if last else scores).get(key)) for key in keys)
        lines.append(name.ljust(margin) + "".join(f"{cell:>10}" for cell in cells))
    return "\n".join(lines + coherence_notes(result) + selection_notes(result) + result["notes"])


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def ranged(value: float | None, interval: list[float] | None) -> str:
    return number(value) + (" [{:.2f}, {:.2f}]".format(*interval) if interval else "")


def coherence_notes(result: dict[str, Any]) -> list[str]:
    """What a coherence score must be read against."""
    notes = []
    if result.get("reference_agreement") is not None:
        notes.append(f"The references' own agreement is {number(result['reference_agreement'])}.")
    for key, judge in result.get("judges", {}).items():
        true, fakes, mixed = (number(judge[name]) for name in ("references", "fakes", "mixed"))
        accuracy, falls = (
            ranged(judge.get(name), judge.get(f"{name}_interval")) for name in ("accuracy", "falls")
        )
        notes.append(
            f"{COLUMNS[key]}, over {result['judged_articles']:,} articles: references {true}, "
            f"fakes {fakes}, mixed {mixed}; judge's accuracy {accuracy}.\n"
            f"  One swapped name lowers a pair's score {falls} times in 100."
        )
    return notes


def selection_notes(result: dict[str, Any]) -> list[str]:
    """What re-decoding did to the toy shop's drafts, and whether the gates found their errors."""
    notes, errors = [], [stage.get("errors") for stage in result.get("stages", [])]
    if len(errors) > 1 and errors[0]:
        notes.append(f"Wrong facts: {errors[0]:,} in the drafts, {errors[-1]:,} after re-decoding.")
    for name, gate in result.get("gates", {}).items():
        if not gate["errors"]:
            continue
        auc, new, mixed = (number(gate[key]) for key in ("auc", "untrained", "mismatched"))
        claim = CLAIMS[name].format(gate["errors"])
        notes.append(
            f"{claim}: AUC {auc}, where 50 is chance (untrained {new}, mismatched {mixed})."
        )
    return notes


def pair_tables(articles: list[dict[str, Any]], shown: int) -> str:
    """Each pair's scores, in the articles where one lies furthest below the references'."""
    keys = [key for key in COLUMNS if key in articles[0]]

    def change(pair: dict[str, Any], key: str) -> float | None:
        return None if pair[f"reference_{key}"] is None else pair[key] - pair[f"reference_{key}"]

    def worst(article: dict[str, Any]) -> float:
        return min(change(pair, key) or 0 for pair in article["pairs"] for key in keys)

    lines = []
    for article in sorted(articles, key=worst)[:shown]:
        lines.append(printable(article["article"]))
        lines += [labelled(f"picture {c['picture']}", c["caption"]) for c in article["captions"]]
        lines += ["", "  pair     " + "".join(f"{COLUMNS[key]:>10}    change" for key in keys)]
        for pair in article["pairs"]:
            cells = (
                cell for key in keys for cell in (number(pair[key]), signed(change(pair, key)))
            )
            name = "{} and {}".format(*pair["pictures"])
            lines.append(f"  {name:<9}" + "".join(f"{cell:>10}" for cell in cells))
        lines.append("")
    lines.append("A change is from the score of the article's own captions.")
    if len(articles) > shown:
        lines.append(f"Showing {shown} of {len(articles):,} articles; --show N gives more.")
    return "\n".join([*lines, ""])


def signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+z.2f}"


def samples(records: list[dict[str, Any]], articles: int) -> str:
    """A few articles from all over the split, with each caption beside its reference."""
    groups = [list(group) for _, group in groupby(records, lambda record: record["article"])]
    shown, lines = groups[:: max(1, len(groups) // articles)], []
    mended = min(filter(is_mended, groups), key=lambda group: abs(len(group) - 3), default=None)
    if redone := [group[:1] for group in groups if right(group[0]) == (False, True)]:
        made, spoilt = (
            sum(right(r) == way for r in records) for way in ((False, True), (True, False))
        )
        lines.append(f"Re-decoding mended {made:,} draft(s), like this one, and spoilt {spoilt:,}.")
        shown = [redone[0], *(group for group in shown if group[:1] != redone[0])]
    elif mended:
        shown = [mended, *(group for group in shown if group is not mended)]
    for group in shown[:articles]:
        title = printable(f"{group[0]['title']} [{group[0]['article']}]".strip())
        lines.append(title + ", which the second level mended" * (group is mended))
        for record in group[: 1 if "stages" in group[0] else None if group is mended else 3]:
            texts = {f"stage {i}": text for i, text in enumerate(record.get("stages", []))}
            if record.get("beam", record["generated"]) != record["generated"]:
                texts = {unchosen(record): record["beam"], "two-level": record["generated"]}
            texts = (texts or {"generated": record["generated"]}) | {
                "reference": record["references"][0]
            }
            lines += [labelled(label, text) for label, text in texts.items()] + [""]
    return "\n".join(lines)


def is_mended(article: list[dict[str, Any]]) -> bool:
    """Whether two-level search turned plain beam search's captions into the very references."""
    changed = any(each.get("beam", each["generated"]) != each["generated"] for each in article)
    return changed and all(each["generated"] in each["references"] for each in article)


def right(record: dict[str, Any]) -> tuple[bool, bool]:
    """Whether the first stage wrote the very reference, and whether the last did."""
    first, truths = record.get("stages", [record["generated"]])[0], record["references"]
    return first in truths, record["generated"] in truths
