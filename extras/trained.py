"""A trained model, from its run folder, ready to caption."""

from dataclasses import replace
from typing import Any

import torch

from extras import news, paragraphs
from extras.examples import Example
from support.console import UserError, notice
from support.presets import refuse_foreign
from support.runs import Run


def load_captioner(
    run: Run, device: torch.device, **decoding: Any
) -> news.Captioner | paragraphs.Captioner:
    """The run's best checkpoint. `decoding` overrides settings that no weight depends on."""
    best = run.load("best.pt")
    config, setup = replace(best["config"], **decoding), best["setup"]
    notice(f"Run {run.folder}: {config.model}, preset {config.preset}, best step {best['step']:,}.")
    captioner: news.Captioner | paragraphs.Captioner
    if config.model == "concaps":
        if not config.lambdas[0]:
            raise UserError(
                f"{run.folder} was trained with a generation weight of 0, so it writes no "
                "captions; choose another --run"
            )
        captioner = news.Captioner(news.Inputs(config, device), setup)
    else:
        refuse_foreign(config.model, decoding)
        captioner = paragraphs.Captioner(paragraphs.Inputs(config, device), setup)
    captioner.model.load_state_dict(best["model"])
    return captioner


def write(
    captioner: news.Captioner | paragraphs.Captioner,
    articles: list[list[Example]],
    decode: str | None,
) -> list[list[str]]:
    """Each stage's text for every example. ConCaps has one stage."""
    if isinstance(captioner, news.Captioner):
        return [captioner.caption(articles, decode or "two-level")]
    if decode not in (None, "greedy"):
        raise UserError(f"{captioner.config.model} decodes greedily; leave out --decode {decode}")
    return captioner.stages([example for article in articles for example in article])
