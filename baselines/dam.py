"""After DAM (Wang, Luo, Li, Huang and Yin, 2018): attend to regions that know their depth.

With depth, a paragraph can say what is in front of what. Each region needs its box.

Our reading:
- The equations and sizes are ours, on the decoder of Regions-Hierarchical.
- No depth map is estimated. A box's lower edge stands in for it: the lower, the nearer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from baselines.common import Attention, Boxed, mlp
from baselines.regions_hierarchical import RegionsHierarchical
from config import Config
from support.vocabulary import Tokens
from topdown import State


class Depth(nn.Module):
    """MLP(d_k), (B, K, H), with d from -1 at the bottom of the picture to 1 at its top."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = mlp(1, width, width)

    def forward(self, regions: Boxed) -> Tensor:
        return self.mlp(1 - 2 * regions.boxes[..., 3:])


class DAM(RegionsHierarchical):
    reads_boxes = True

    def __init__(
        self, config: Config, tokens: Tokens, region_width: int, place: Callable = Depth
    ) -> None:
        width = config.width
        super().__init__(config, tokens, region_width, told=2 * width, shown=2 * width)
        self.project, self.place = nn.Linear(region_width, width), place(width)
        self.for_sentence, self.for_word = (Attention(width, 2 * width, width) for _ in range(2))

    def plan(self, regions: Any, *_: Tensor) -> State:
        # u_k = [W r_k; MLP(d_k)]
        projected = self.dropout(self.project(regions.features).relu())
        u = torch.cat([projected, self.place(regions._replace(features=projected))], 2)
        keys = self.for_sentence.key(u), self.for_word.key(u)
        return super().plan(regions, *keys, u, regions.mask)

    def tell(self, scene: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """[v; Att(h_(i-1), u)]"""
        return torch.cat([scene, self.for_sentence(h, given[0], *given[2:])[0]], 1)

    def show(self, word: Tensor, h: Tensor, *given: Tensor) -> Tensor:
        """[embed(y); Att(word state, u)]"""
        return torch.cat([word, self.for_word(h, *given[1:])[0]], 1)
