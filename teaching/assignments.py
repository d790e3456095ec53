"""The assignments: which functions a student writes, and what is asked of each.

A task says all that the marks rely on, in words. The checks are in checks/, under the same names.
"""

from typing import NamedTuple


class Part(NamedTuple):
    function: str
    place: str  # in the paper
    shapes: str
    task: str


class Assignment(NamedTuple):
    title: str
    file: str
    model: str  # for train.py
    parts: tuple[Part, ...]  # a function comes after those that it may call


CONTRASTIVE = (
    Part(
        "vertical_loss",
        "ConCaps eq. 7",
        "true, fake: (B, D) -> ()",
        "`head` turns states into logits. Average over the images that have a fake "
        "(`batch.has_fake`; all of them if there is no batch). With none, the loss is 0.",
    ),
    Part(
        "positive_mask",
        "ConCaps eq. 8",
        "window: (B,) -> (B, B), of the type bool",
        "Images of one window have the same number.",
    ),
    Part(
        "fake_mask",
        "ConCaps eq. 9",
        "window, has_fake: (B,) -> (B, B), of the type bool",
        "Rows are i, and columns j.",
    ),
    Part(
        "stranger_mask",
        "ConCaps eq. 11",
        "article: (B,) -> (B, B), of the type bool",
        "Images of one article have the same number.",
    ),
    Part(
        "contrast",
        "ConCaps eq. 10, 12",
        "positive, negative and their two masks: (B, B); or (P,) and (Q,), with no masks -> ()",
        "Both hold logits, which can be large. With no masks, every pair counts. Take one mean "
        "over all the pairs that count, of both kinds. With none, the loss is 0.",
    ),
    Part(
        "horicoh1_loss",
        "ConCaps eq. 10",
        "true, fake: (B, D) -> ()",
        "`head(a, b)` gives pairs' logits, and broadcasts; the fake stands second. Each pair of "
        "eq. 9 gives one negative, and one positive with the true caption in the fake's place.",
    ),
    Part(
        "horicoh2_loss",
        "ConCaps eq. 12",
        "true: (B, D) -> ()",
        "The positives are the pairs of eq. 8, and the negatives those of eq. 11.",
    ),
)

SEARCH = (
    Part(
        "keep_best",
        "ConCaps Fig. 3, step 1",
        "words, totals: (B, C, n), lengths: (B, C) -> ((B, 1), (B, K)), (B, K), (B, K)",
        "Each of an image's C beams offers n words. A total is the sum of the log-probabilities "
        "with that word, and `lengths` counts it too. Keep the K = `beams` extensions with the "
        "best mean by token, or all if there are fewer. The first result is a pair of indices, "
        "image and beam, such that `lengths[pair]` has the kept extensions' lengths.",
    ),
    Part(
        "caption_level",
        "ConCaps Fig. 3, step 2",
        "single: (G, W, C), pairs: (G, W, W, C, C) -> (G, W)",
        "Go through each window's images in order, and keep the `beams` best paths after each. "
        "A path's score is the mean of its single scores plus the mean over its pairs i < j, "
        "which is 0 while it has none. Give the best path.",
    ),
)

CONVOLUTION = (
    Part(
        "banded",
        "ConCaps eq. 3",
        "rows: (..., T, K) -> (..., T, T+K-1)",
        "A product with this matrix is a convolution whose kernel changes from token to token.",
    ),
    Part(
        "DynamicConvolution.forward",
        "ConCaps eq. 3",
        "x: (B, N, T, D), past: (B, N, K-1, D) or None -> (B, N, T, D), (B, N, K-1, D)",
        "Pass x through `input` and a gated linear unit. From that, `kernel` gives each token H "
        "runs of K numbers; a softmax and `dropout` make each run the weights of one head. A head "
        "owns D/H neighbouring channels, and averages their gated values over the last K tokens, "
        "the oldest first and the token itself last. Then comes `output`. Before the first token "
        "stand the gated values in `past`, or zeros. Also give the `past` for the next call.",
    ),
)

SELECTION = (
    Part(
        "similarity",
        "MSSRD eq. 4",
        "words.features: (B, T, M), regions.features: (B, K, M) -> (B, T, K)",
        "The regions are already projected. Padding is dealt with later.",
    ),
    Part(
        "gate",
        "MSSRD eq. 7, 10",
        "context, vectors: (B, I, M) -> (B, I)",
        'R is a cosine, brought into 0..1: cut off at 0 if `config.gate` is "clamp", and else '
        "shifted and scaled. A vector of zeros has the cosine 0 with any other.",
    ),
    Part(
        "select_words",
        "MSSRD eq. 5-7",
        "words: (B, T, M) with a (B, T) mask, regions: (B, K, M) with (B, K) -> (B, M), (B, T)",
        "γ is `config.gamma`. A mask is False at padding, which holds any numbers, takes part in "
        "no softmax or sum, and has R = 0. You may use `masked_softmax` and `masked_sum`.",
    ),
    Part(
        "select_regions",
        "MSSRD eq. 8-10",
        "words, regions: as for select_words, kept: (B, T) -> (B, M), (B, K)",
        "`kept` is each word's R. The β of eq. 9 is misprinted: for each region, it sums to 1 "
        "over the words. A padded region is not missed, so it gets 0.",
    ),
)

SCST = (
    Part(
        "policy_loss",
        "MSSRD eq. 3",
        "logits: (B, T, V), sample: (B, T), advantage: (B,) -> ()",
        "Give the loss whose gradient is eq. 3. Take one mean over all the batch's words that are "
        "not `tokens.pad`. Padding can't be written, so its logit is -inf.",
    ),
    Part(
        "MSSRD.self_critical",
        "MSSRD eq. 2",
        'regions: (B, K, D), reference, given: (B, T) -> {"loss": (), ...}',
        "`write` gives the greedy paragraphs of all `config.stages` + 1 stages. For each stage, "
        "`explore` draws one sample from the greedy paragraphs before it, and the stage's own "
        "greedy paragraph is the baseline. `reward` takes one paragraph and its reference, both "
        '`unpadded`. "loss" is the sum of the stages\' losses; a stage 0 that is `given` has '
        'none. For the log, add the last stage\'s mean "sample_reward" and "greedy_reward".',
    ),
)

ASSIGNMENTS = {
    "contrastive": Assignment("The contrastive losses", "coherence.py", "concaps", CONTRASTIVE),
    "search": Assignment("Two-level beam search", "beam.py", "concaps", SEARCH),
    "convolution": Assignment(
        "Dynamic convolution", "decoder.py", "concaps --mixer convolution", CONVOLUTION
    ),
    "selection": Assignment("Selective re-decoding", "mssrd.py", "mssrd", SELECTION),
    "scst": Assignment("Self-critical sequence training (SCST)", "mssrd.py", "mssrd", SCST),
}
