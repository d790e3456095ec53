"""Every setting, with its meaning and its limits."""

import math
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from support.console import UserError, flag
from support.systems import MODELS, NEWS, SYSTEMS


def setting(
    default: Any, meaning: str, *, least: float = 0, choices: tuple[str, ...] = (), group: str = ""
) -> Any:
    about = {"help": meaning, "least": least, "choices": choices, "group": group or "training"}
    return field(default=default, metadata=about)


encoder = partial(setting, group="frozen encoders")
decoder = partial(setting, group="the decoders of both papers")
concaps = partial(setting, group="ConCaps")
mssrd = partial(setting, group="MSSRD")


@dataclass(frozen=True)
class Config:
    """The defaults are ConCaps as the paper has it, scaled down. The presets start from them."""

    model: str = setting("concaps", "a paper, or a system that it compares with", choices=MODELS)
    preset: str = setting("small", "the starting settings", choices=("small", "warm", "paper"))

    steps: int = setting(1200, "training steps (for MSSRD, those with cross-entropy)", least=1)
    batch: int = setting(15, "images in a batch", least=1)
    rate: float = setting(2e-3, "peak learning rate")
    clip: float = setting(1.0, "ConCaps: largest gradient norm; MSSRD: largest value; 0 is off")
    dropout: float = setting(0.1, "dropout rate")
    seed: int = setting(0, "decides the first weights, the batches and the fakes")
    validate_every: int = setting(300, "steps between validations and checkpoints", least=1)
    val_images: int = setting(150, "about how many images a validation decodes", least=1)

    text_model: str = encoder(
        "distilbert/distilroberta-base", "RoBERTa or BART: hub name or folder"
    )
    text_tokens: int = encoder(128, "byte pairs of the article that an image sees", least=8)
    context: str = encoder(
        "centred",
        "the text around the picture; or what is nearest, or matches it best, first",
        choices=("centred", "nearest", "matched"),
    )
    mix_layers: bool = encoder(True, "learn a mix of all the text encoder's states, not the last")
    cache_text: bool = encoder(True, "keep the text encoder's states on disk")
    image_model: str = encoder(
        "timm/resnet18.a1_in1k",
        "a hub vision encoder or folder; or a ResNet of timm, torchvision or a file",
    )
    image_size: int = encoder(
        128, "pixels a side for a ResNet; a hub encoder has its own", least=32
    )
    crop_size: int = encoder(64, "pixels a side of a face or object for the ResNet", least=32)
    face_model: str = encoder("resnet", "resnet (the image model), vggface2, or a FaceNet file")
    detector: str = encoder("facebook/detr-resnet-50", "a DETR hub name or folder, or a YOLO .pt")
    detector_size: int = encoder(320, "the longer side that the detector sees", least=64)
    confidence: float = encoder(0.7, "least confidence of a detected object")
    max_faces: int = encoder(4, "faces kept, largest first; 0 skips their detection")
    max_objects: int = encoder(8, "objects kept, surest first; 0 skips their detection")
    ner: str = encoder("", "entity tagger: a spaCy pipeline or a hub model (default: by preset)")

    width: int = decoder(128, "width of the Transformer, or of MSSRD's first stage", least=1)
    max_tokens: int = decoder(40, "longest caption or paragraph, in tokens", least=2)
    repeat_penalty: float = decoder(0.0, "taken off a word's score for each use of its trigram")

    layers: int = concaps(2, "decoder layers", least=1)
    heads: int = concaps(4, "attention and convolution heads", least=1)
    feed_forward: int = concaps(256, "hidden width of the feed-forward block", least=1)
    mixer: str = concaps("convolution", "how eq. 3 is done", choices=("convolution", "attention"))
    activation: str = concaps("relu", "of the feed-forward block", choices=("relu", "gelu"))
    warm_start: bool = concaps(False, "start from the decoder of the text model, a BART")
    trim_vocabulary: bool = concaps(True, "write only byte pairs that training captions use")
    lambdas: tuple[float, ...] = concaps(
        (1.0, 0.01, 0.01, 0.1), "eq. 13: generation,vertical,HoriCoh1,HoriCoh2; 0 is off"
    )
    window: int = concaps(3, "W: neighbouring images that are taken together", least=1)
    head_width: int = concaps(128, "hidden width of the coherence heads", least=1)
    beam: int = concaps(3, "C: word-level beams, and candidates for each image", least=1)
    caption_beam: int = concaps(3, "caption-level beams", least=1)
    vertical_weight: float = concaps(1.0, "weight of the vertical score in Fig. 3")
    horizontal_weight: float = concaps(1.0, "weight of the horizontal score in Fig. 3")

    stages: int = mssrd(2, "re-decoding passes after the first decoder; 0 is the baseline")
    fusion: str = mssrd("concat", "of E' and V'", choices=("concat", "product", "add"))
    redecoder_width: int = mssrd(128, "M: width of the Bi-GRU and re-decoding LSTM", least=1)
    gamma: float = mssrd(5.0, "γ of eq. 6 and 9")
    gate: str = mssrd(
        "clamp",
        "R from a cosine: cut at 0, or (1 + cosine) / 2; open, a control, lets everything through",
        choices=("clamp", "shift", "open"),
    )
    min_count: int = mssrd(5, "training uses that put a word in the vocabulary", least=1)
    region_grid: int = mssrd(4, "patches a side that join the detected regions", least=1)
    first_stage_share: float = mssrd(0.1, "share of --steps that trains the first stage alone")
    scheduled_sampling: float = mssrd(0.25, "highest chance of reading the model's own word")
    scst_steps: int = mssrd(0, "self-critical steps after the cross-entropy ones")
    scst_temperature: float = mssrd(1.0, "of the policy that SCST samples from", least=0.01)
    scst_rate: float = mssrd(5e-5, "learning rate of those steps")

    # A run that was stored without one of these gets its default, which must change nothing.
    accumulate: int = setting(1, "batches that each process adds up for one step", least=1)
    fakes: str = concaps(
        "corpus", "where a fake's entities come from", choices=("corpus", "article")
    )
    short_share: float = decoder(0.0, "write nothing as short as this share of the training texts")
    min_tokens: int = decoder(0, "shortest text that is written; 0 leaves it to --short-share")
    cpu_amp: bool = setting(False, "train in bf16 on a CPU too, if it has the instructions")
    unseen_penalty: float = concaps(0.0, "taken off the score of a token that the text lacks")
    name_penalty: float = concaps(0.0, "taken off too, if that token begins a name or a number")
    scst_epsilon: float = mssrd(
        1e-8, "Adam's ε in SCST; a larger one spares rare words", least=1e-12
    )
    image_grid: int = encoder(0, "pool the image's patches to so many a side; 0 keeps them all")
    span: int = concaps(0, "images that are searched together, by a sliding window; 0: no sliding")
    clip_each: bool = concaps(False, "clip each tensor's gradient norm, not that of the whole")
    picture_words: int = concaps(0, "common words that fit the picture, put in a matched context")
    drop_unused: bool = concaps(False, "build no attention to faces or objects if none are kept")
    add_words: bool = concaps(False, "the heads read the sum of a caption's words with its state")
    draft: str = mssrd(
        "previous", "what the re-decoder reads; blank is a control", choices=("previous", "blank")
    )
    redecoder: str = mssrd(
        "paper",
        "the paper's; ours, which also attends; or that one, quoting the draft as it writes",
        choices=("paper", "attention", "quoting"),
    )
    selection_scale: float = mssrd(0.2, "size of the fused vector, against the words' embeddings")
    scst_decay: bool = mssrd(False, "SCST's rate decays as if the first schedule went on")
    split_endings: bool = mssrd(False, "'s, n't and the like are words of their own")
    first_stage: str = mssrd("", "a trained run, frozen, whose output is re-decoded")
    drafts: str = mssrd("", 'a file of any system\'s texts to re-decode: {"id", "generated"} lines')
    target: str = mssrd(
        "",
        "the text to learn (default: the description, or what the drafts are drafts of)",
        choices=("caption", "description"),
    )
    picture_names: int = concaps(0, "names from its best sentences, put first in a matched context")
    match_weight: float = concaps(0.0, "weight of a candidate's match with its picture")
    echo_penalty: float = concaps(0.0, "taken off a rare token's score for each earlier use")
    length_share: float = concaps(0.0, "write at least this share of a picture's usual length")
    amp_all: bool = concaps(False, "with --cpu-amp, encode the texts and decode in bf16 too")
    end_soon: bool = mssrd(False, "end at the first full stop once there are --min-tokens")
    compare_words: bool = concaps(False, "a judge looks words up, in place of reading a state")
    retrieve: int = mssrd(0, "stage 0 is so many training sentences that match the picture")
    doubt_penalty: float = concaps(0.0, "taken off a name or figure that the text seldom has")
    shortlist: int = mssrd(0, "best matches that --retrieve chooses among, by their words")
    quote: bool = concaps(False, "a caption may be trimmed, and may quote sentences of its text")
    keyword_weight: float = concaps(0.0, "bonus for a word that the caption is likely to use")

    def __post_init__(self) -> None:
        for each in fields(self):
            value, least = getattr(self, each.name), each.metadata["least"]
            if type(value) in (int, float) and not least <= value < math.inf:
                raise UserError(f"{flag(each.name)} is {value}; give a number of {least} or more")
        shares = ("first_stage_share", "scheduled_sampling", "short_share")
        for name in ("dropout", "confidence", *shares):
            if getattr(self, name) >= 1:
                raise UserError(f"{flag(name)} is {getattr(self, name)}; give a number below 1")
        if self.seed >= 2**31:
            raise UserError(f"--seed is {self.seed}; give a number below {2**31}")
        sound = len(self.lambdas) >= len(Config.lambdas) and all(
            0 <= x < math.inf for x in self.lambdas
        )
        if not sound or not any(self.lambdas):
            raise UserError(
                f"--lambdas is {','.join(f'{x:g}' for x in self.lambdas)}; give four weights of 0 "
                "or more, not all 0, in the order of coherence.TERMS, as in 1,0.01,0.01,0.1"
            )
        if self.model in ("concaps", "visual-news") and self.width % self.heads:
            raise UserError(f"--width {self.width} must be a multiple of --heads {self.heads}")
        if self.model in NEWS and (self.stages or self.scst_steps):
            raise UserError(f"--model {self.model} needs --stages 0 and --scst-steps 0")
        if self.model in SYSTEMS and self.stages:
            raise UserError(
                f"--model {self.model} needs --stages 0; to re-decode it, give its run to "
                "--model mssrd as --first-stage"
            )
        given = [flag(n) for n in ("first_stage", "drafts", "retrieve") if getattr(self, n)]
        if len(given) > 1:
            raise UserError(f"{given[0]} and {given[1]} both give stage 0; leave one of them out")
        if (self.first_stage or self.drafts) and self.model == "mssrd" and not self.stages:
            raise UserError("--stages 0 would not re-decode the drafts; give 1 or more")
        if self.compare_words and not is_horizontal(self.lambdas):
            raise UserError("--compare-words is for a judge; add --judges, or leave it out")
        if self.warm_start and (self.trim_vocabulary or self.mix_layers):
            raise UserError("--warm-start needs --no-trim-vocabulary and --no-mix-layers")


def is_horizontal(lambdas: tuple[float, ...]) -> bool:
    """Whether one horizontal loss is on, and no other: the weights of a judge."""
    return [*map(bool, lambdas)] in ([0, 0, 1, 0], [0, 0, 0, 1])
