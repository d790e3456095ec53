"""The settings, grouped by who reads them, and the presets.

A paper file asks only for its own group. `Config` joins the groups, so that each setting is one
flag of train.py, and one key of a run's config.json. `rooms` finds what lies outside the core,
such as the `warm` preset and the systems that the papers compare with.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from support import rooms
from support.console import UserError, flag

MODELS = ("concaps", "mssrd", *rooms.SYSTEMS)


def setting(default: Any, meaning: str, **limits: Any) -> Any:
    """The limits are `least`, `below`, `choices`, and the `only` models that take the flag."""
    usual = {"least": 0, "below": math.inf, "choices": (), "only": MODELS}
    return field(default=default, metadata={"help": meaning} | usual | limits)


for_concaps = partial(setting, only=("concaps",))
for_mssrd = partial(setting, only=("mssrd",))
for_papers = partial(setting, only=("mssrd", "concaps"))
for_paragraphs = partial(setting, only=("mssrd", *rooms.PARAGRAPH))


@dataclass(frozen=True, kw_only=True)
class Precision:
    """Precision on a CPU (a GPU always uses AMP)"""

    cpu_amp: bool = setting(False, "train in bf16 on a CPU too, if it has the instructions")
    amp_all: bool = for_concaps(False, "with --cpu-amp, encode the texts and decode in bf16 too")


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Training (train.py)"""

    model: str = setting("concaps", "a paper, or a system that it compares with", choices=MODELS)
    preset: str = setting("small", "the starting settings", choices=("small", "warm", "paper"))
    steps: int = setting(1200, "training steps (for MSSRD, those with cross-entropy)", least=1)
    batch: int = setting(15, "images in a batch", least=1)
    accumulate: int = setting(1, "batches that each process adds up for one step", least=1)
    rate: float = setting(2e-3, "peak learning rate")
    clip: float = setting(1.0, "ConCaps: largest gradient norm; MSSRD: largest value; 0 is off")
    clip_each: bool = for_concaps(False, "clip each tensor's gradient norm, not that of the whole")
    seed: int = setting(0, "decides the first weights, the batches and the fakes", below=2**31)
    validate_every: int = setting(300, "steps between validations and checkpoints", least=1)
    val_images: int = setting(150, "about how many images a validation decodes", least=1)
    first_stage_share: float = setting(0.1, "MSSRD: share of --steps for stage 0 alone", below=1)
    scheduled_sampling: float = for_mssrd(0.25, "highest chance of reading its own word", below=1)
    scst_steps: int = for_paragraphs(0, "self-critical steps after the cross-entropy ones")
    scst_rate: float = for_paragraphs(5e-5, "learning rate of those steps")
    scst_decay: bool = for_paragraphs(False, "that rate decays as if the first schedule went on")
    scst_epsilon: float = for_paragraphs(1e-8, "Adam's ε in those steps", least=1e-12)


@dataclass(frozen=True, kw_only=True)
class Preparing:
    """From a corpus to tensors (pipeline/)"""

    context: str = setting(
        "centred",
        "the text around the picture; or what is nearest, or matches it best, first",
        choices=("centred", "nearest", "matched"),
    )
    cache_text: bool = setting(True, "keep the text encoder's states on disk")
    ner: str = setting("", "entity tagger: a spaCy pipeline or a hub model (default: by preset)")
    trim_vocabulary: bool = setting(True, "ConCaps writes only byte pairs of training captions")
    min_count: int = setting(5, "training uses that put a word in MSSRD's vocabulary", least=1)
    split_endings: bool = setting(False, "there, 's, n't and the like are words of their own")
    region_grid: int = setting(4, "patches a side that join MSSRD's detected regions", least=1)
    short_share: float = setting(0.0, "write nothing as short as this share of the texts", below=1)
    first_stage: str = for_mssrd("", "a trained run, or pretrained, whose output is re-decoded")
    drafts: str = for_papers(
        "", 'any system\'s {"id", "generated"} lines: MSSRD re-decodes them, and ConCaps chooses'
    )
    encoding: str = for_papers("", "of that file, if it is not Unicode")
    target: str = for_paragraphs(
        "",
        "the text to learn (default: the description, or what the drafts are drafts of)",
        choices=("caption", "description"),
    )


@dataclass(frozen=True, kw_only=True)
class Texts:
    """The text encoder (encoders.py)"""

    text_model: str = setting("distilbert/distilroberta-base", "RoBERTa or BART: name or folder")
    text_tokens: int = setting(128, "byte pairs of the article that an image sees", least=8)
    mix_layers: bool = setting(True, "learn a mix of all the text encoder's states, not the last")


@dataclass(frozen=True, kw_only=True)
class Pictures(Precision):
    """The image, face and object encoders (encoders.py)"""

    image_model: str = setting(
        "timm/resnet18.a1_in1k",
        "a hub vision encoder or folder; or a ResNet of timm, torchvision or a file",
    )
    image_size: int = setting(128, "pixels a side for a ResNet; others have their own", least=32)
    image_grid: int = setting(0, "pool the image's patches to so many a side; 0 keeps them all")
    crop_size: int = setting(64, "pixels a side of a face or object for the ResNet", least=32)
    face_model: str = setting("resnet", "resnet (the image model), vggface2, or a FaceNet file")
    detector: str = setting("facebook/detr-resnet-50", "a DETR hub name or folder, or a YOLO .pt")
    detector_size: int = setting(320, "the longer side that the detector sees", least=64)
    confidence: float = setting(0.7, "least confidence of a detected object", below=1)
    max_faces: int = setting(4, "faces kept, largest first; 0 skips their detection")
    max_objects: int = setting(8, "objects kept, surest first; 0 skips their detection")


@dataclass(frozen=True, kw_only=True)
class Writing:
    """Every decoder"""

    width: int = setting(128, "width of the Transformer, or of MSSRD's first stage", least=1)
    dropout: float = setting(0.1, "dropout rate", below=1)
    max_tokens: int = setting(40, "longest caption or paragraph, in tokens", least=2)
    min_tokens: int = setting(0, "shortest text that is written; 0 leaves it to --short-share")
    repeat_penalty: float = setting(0.0, "taken off a word's score for each use of its trigram")


@dataclass(frozen=True, kw_only=True)
class Transformer(Writing):
    """ConCaps's decoder (decoder.py)"""

    layers: int = setting(2, "decoder layers", least=1)
    heads: int = setting(4, "attention and convolution heads", least=1)
    feed_forward: int = setting(256, "hidden width of the feed-forward block", least=1)
    activation: str = setting("relu", "of the feed-forward block", choices=("relu", "gelu"))
    mixer: str = for_concaps("convolution", "for eq. 3", choices=("convolution", "attention"))


@dataclass(frozen=True, kw_only=True)
class Coherence(Transformer):
    """ConCaps's losses (coherence.py)"""

    lambdas: tuple[float, ...] = for_concaps(
        (1.0, 0.01, 0.01, 0.1),
        "eq. 13: generation,vertical,HoriCoh1,HoriCoh2; 0 is off. With no generation, the run is a "
        "judge, which has a preset of its own",
    )
    head_width: int = setting(128, "hidden width of the coherence heads", least=1)


@dataclass(frozen=True, kw_only=True)
class Search:
    """ConCaps's search (beam.py)"""

    window: int = for_concaps(3, "W: neighbouring images that are taken together", least=1)
    span: int = for_concaps(0, "images that are searched together, by a sliding window; 0 is off")
    beam: int = for_concaps(3, "C: word-level beams, and candidates for each image", least=1)
    caption_beam: int = for_concaps(3, "caption-level beams", least=1)
    vertical_weight: float = for_concaps(1.0, "weight of the vertical score in Fig. 3")
    horizontal_weight: float = for_concaps(1.0, "weight of the horizontal score in Fig. 3")


@dataclass(frozen=True, kw_only=True)
class Paragraphs(Writing):
    """Writing a paragraph (topdown.py)"""

    scst_temperature: float = for_paragraphs(1.0, "of the policy that SCST samples", least=0.01)
    first_stage_sight: int = for_mssrd(0, "features of a region that stage 0 reads; 0 is all")
    end_soon: bool = setting(False, "end at the first full stop once there are --min-tokens")


@dataclass(frozen=True, kw_only=True)
class ReDecoding(Paragraphs):
    """MSSRD's module (mssrd.py)"""

    stages: int = for_mssrd(2, "re-decoding passes after the first decoder; 0 is the baseline")
    redecoder_width: int = setting(128, "M: width of the Bi-GRU and re-decoding LSTM", least=1)
    gamma: float = for_mssrd(5.0, "γ of eq. 6 and 9")
    gate: str = for_mssrd(
        "clamp",
        "R from a cosine: cut at 0, or (1 + cosine) / 2; open, a control, lets everything through",
        choices=("clamp", "shift", "open"),
    )
    fusion: str = for_mssrd("concat", "of E' and V': concat, product, add, or yours (mssrd.py)")
    region_scale: float = for_mssrd(1.0, "size of the projected regions; less softens eq. 5 and 8")
    selection_scale: float = for_mssrd(0.2, "size of the fused vector, against the embeddings")
    draft: str = for_mssrd(
        "previous", "what the re-decoder reads; blank is a control", choices=("previous", "blank")
    )


@dataclass(frozen=True, kw_only=True)
class Beyond:
    """Ours, not the papers' (beyond/)"""

    add_words: bool = for_concaps(False, "the heads read a caption's words beside its end state")
    fakes: str = for_concaps(
        "corpus", "where fakes' names come from", choices=("corpus", "article")
    )
    warm_start: bool = for_concaps(False, "start from the decoder of the text model, a BART")
    drop_unused: bool = for_concaps(False, "build no attention to faces or objects if none is kept")
    picture_names: int = for_concaps(0, "names from its best sentences, to open a matched context")
    picture_words: int = for_concaps(0, "common words that fit the picture, put after those")
    unseen_penalty: float = for_concaps(0.0, "taken off the score of a token that the text lacks")
    name_penalty: float = for_concaps(0.0, "taken off too, if that token begins a name or a number")
    compare_words: bool = for_concaps(False, "a judge looks words up, in place of reading a state")
    redecoder: str = for_mssrd(
        "paper", "the paper's; or ours, which also attends", choices=("paper", "attention")
    )
    retrieve: int = setting(0, "stored runs only, so no flag: see beyond/retrieval.py", only=())


@dataclass(frozen=True, kw_only=True)
class Config(Beyond, ReDecoding, Search, Coherence, Pictures, Texts, Preparing, Schedule):
    """All the settings. Their defaults are ConCaps as the paper has it, scaled down."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            least, below = each.metadata["least"], each.metadata["below"]
            if type(value) in (int, float) and not least <= value < below:
                cure = f"below {below}" if least <= value < math.inf else f"of {least} or more"
                raise UserError(f"{flag(each.name)} is {value}; give a number {cure}")
        sound = len(self.lambdas) >= 4 and all(0 <= x < math.inf for x in self.lambdas)
        if not sound or not any(self.lambdas):
            raise UserError(
                f"--lambdas is {','.join(f'{x:g}' for x in self.lambdas)}; give four weights of 0 "
                "or more, not all 0, in the order of coherence.TERMS, as in 1,0.01,0.01,0.1"
            )
        if self.model == "concaps" and self.width % self.heads:
            raise UserError(f"--width {self.width} must be a multiple of --heads {self.heads}")
        if self.first_stage and self.drafts:
            raise UserError("--first-stage and --drafts both give stage 0; leave one of them out")
        if (self.first_stage or self.drafts) and self.model == "mssrd" and not self.stages:
            raise UserError("--stages 0 would not re-decode the drafts; give 1 or more")


def takers(name: str) -> tuple[str, ...]:
    """The models that take a setting's flag."""
    return next(each.metadata["only"] for each in fields(Config) if each.name == name)


def refuse_foreign(model: str, names: Iterable[str]) -> None:
    """A setting of another model would do nothing, so it is more likely a mistake."""
    for name in names:
        if model not in takers(name):
            raise UserError(
                f"{flag(name)} is for --model {takers(name)[0]}, not {model}; change one of them"
            )


PAPER_PICTURES: dict[str, Any] = {
    "image_model": "resnet152",
    "image_size": 224,
    "crop_size": 224,
    "detector": "yolov3u.pt",
    "detector_size": 416,
    "confidence": 0.3,
    "max_objects": 64,
}
PARAGRAPHS = Config(
    model="mssrd", clip=0.1, repeat_penalty=2 * math.log(2), max_faces=0, split_endings=True
)
# A small ConCaps with no generation loss is a judge (§3.7). It reads end states alone, which two
# convolutions would leave with only the last 8 tokens; and a higher rate makes them all alike.
SMALL_JUDGE = Config(mixer="attention", rate=5e-4, dropout=0.0)

PRESETS = {  # `warm` is ours, and is in beyond/presets.py
    ("concaps", "small"): Config(
        steps=1800,
        rate=4e-3,
        clip=0.1,
        validate_every=600,
        val_images=300,
        width=96,
        layers=1,  # with self-attention, as eq. 2-5 are printed
        mixer="attention",
        heads=12,
        feed_forward=384,
        head_width=256,
        beam=6,
        caption_beam=16,
    ),
    ("concaps", "paper"): Config(
        preset="paper",
        steps=437_600,
        rate=1e-4,
        clip=0.1,
        clip_each=True,
        validate_every=4376,
        val_images=2000,
        text_model="FacebookAI/roberta-large",
        text_tokens=512,
        cache_text=False,
        face_model="vggface2",
        trim_vocabulary=False,
        max_tokens=100,
        width=1024,
        layers=4,
        heads=16,
        feed_forward=4096,
        head_width=1024,
        **PAPER_PICTURES,
    ),
    ("mssrd", "small"): replace(
        PARAGRAPHS,
        steps=1600,
        scst_steps=30,
        batch=16,
        rate=8e-3,
        scst_rate=1e-4,
        first_stage_share=0.25,
        scheduled_sampling=0.0,
        redecoder_width=96,
        gate="shift",
        region_scale=0.1,
        selection_scale=0.5,
        validate_every=400,
        val_images=200,
        max_tokens=60,
        region_grid=1,
    ),
    ("mssrd", "paper"): replace(
        PARAGRAPHS,
        preset="paper",
        steps=43_725,  # 30 passes over Stanford's 14,575 images
        scst_steps=43_725,
        scst_decay=True,
        batch=10,
        rate=5e-4,
        dropout=0.5,
        validate_every=1458,
        val_images=2500,
        width=512,
        redecoder_width=1024,
        max_tokens=175,
        region_grid=7,
        **PAPER_PICTURES,
    ),
}


def preset(model: str = "concaps", preset: str = "small", **flags: Any) -> Config:
    """A preset's settings, with those that flags override."""
    if theirs := rooms.asked("preset", {"model": model, "preset": preset} | flags):
        return theirs(model, preset, **flags)
    config = replace(PRESETS[model, preset], **flags)
    return config if config.lambdas[0] or preset == "paper" else replace(SMALL_JUDGE, **flags)
