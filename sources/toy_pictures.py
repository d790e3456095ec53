"""Draws the toy corpus's pictures: a scenery, a landmark, a person and a coloured thing."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

from support.corpus import Box

SIZE = 192  # pixels a side; shapes are given in hundredths of that
FINE = 2  # drawn this much larger, then reduced, for smooth edges

SCENERIES = ("meadow", "beach", "snow", "night")
SKY_AND_GROUND = {
    "meadow": ("#a8d8f8", "#7cc05c"),
    "beach": ("#cdeefc", "#f0dca0"),
    "snow": ("#b4bcc8", "#f8fafc"),
    "night": ("#283458", "#606878"),
}
COLOURS = {
    "red": "#e02828",
    "blue": "#2058e0",
    "green": "#109040",
    "yellow": "#f8d010",
    "pink": "#f878c8",
}
HATS = {
    "chef": "a tall white hat",
    "sailor": "a blue cap",
    "farmer": "a wide straw hat",
    "builder": "an orange helmet",
    "painter": "a red beret",
    "magician": "a pointed purple hat",
}
SKINS = ("#f8d8b8", "#e0b088", "#b88058", "#885838")
COATS = ("#786858", "#587078", "#808080", "#986848")
INK = "#202020"


@dataclass(frozen=True)
class Scene:
    scenery: str
    trade: str | None  # None: a hooded person, seen from behind
    thing: str
    colour: str
    landmark: str
    skin: str


@dataclass(frozen=True)
class Pen:
    """Draws around the point (x, y); `way` is -1 for a mirror image."""

    canvas: ImageDraw.ImageDraw
    x: float = 0
    y: float = 0
    way: int = 1

    def points(self, *xy: float) -> list[tuple[float, float]]:
        unit = SIZE * FINE / 100
        return [
            ((self.x + self.way * x) * unit, (self.y + y) * unit) for x, y in zip(xy[::2], xy[1::2])
        ]

    def corners(self, *xy: float) -> list[float]:
        xs, ys = zip(*self.points(*xy))
        return [min(xs), min(ys), max(xs), max(ys)]

    def box(self, *xy: float) -> Box:
        """A region of the finished picture, in its pixels."""
        return tuple(min(SIZE, max(0, round(value / FINE))) for value in self.corners(*xy))

    def oval(self, colour: str, *xy: float) -> None:
        self.canvas.ellipse(self.corners(*xy), colour)

    def ring(self, colour: str, *xy: float) -> None:
        self.canvas.ellipse(self.corners(*xy), outline=colour, width=4 * FINE)

    def dome(self, colour: str, *xy: float) -> None:
        self.canvas.pieslice(self.corners(*xy), 180, 360, colour)

    def block(self, colour: str, *xy: float) -> None:
        self.canvas.rectangle(self.corners(*xy), colour)

    def shape(self, colour: str, *xy: float) -> None:
        self.canvas.polygon(self.points(*xy), colour)

    def line(self, colour: str, *xy: float, width: int = 2) -> None:
        self.canvas.line(self.points(*xy), colour, width * FINE, joint="curve")


Stroke = tuple[Callable[..., None], str, tuple[float, ...]]  # a colour of "" is the thing's own

DRAWINGS: dict[str, list[Stroke]] = {
    "chef": [(Pen.block, "white", (-7, -17, 7, -5)), (Pen.oval, "white", (-11, -24, 11, -13))],
    "sailor": [
        (Pen.block, "#1848b8", (-10, -13, 10, -5)),
        (Pen.block, "white", (-10, -8, 10, -6)),
        (Pen.block, INK, (-3, -5, 14, -3)),
    ],
    "farmer": [(Pen.dome, "#d8b030", (-8, -16, 8, 4)), (Pen.oval, "#c09820", (-17, -9, 17, -3))],
    "builder": [
        (Pen.dome, "#ff7810", (-11, -17, 11, 7)),
        (Pen.block, "#d05800", (-13, -6, 13, -4)),
    ],
    "painter": [(Pen.oval, "#c01030", (-14, -14, 9, -4)), (Pen.line, INK, (-2, -14, -1, -18))],
    "magician": [
        (Pen.shape, "#8830c8", (-11, -5, 11, -5, 1, -26)),
        (Pen.oval, "gold", (-2, -14, 2, -10)),
    ],
    "kite": [
        (Pen.line, INK, (-16, 30, 0, 13)),
        (Pen.shape, "", (0, -15, 12, -3, 0, 15, -12, -3)),
        (Pen.line, INK, (0, -15, 0, 15)),
        (Pen.line, INK, (-12, -3, 12, -3)),
    ],
    "ball": [
        (Pen.oval, "", (-11, -8, 11, 14)),
        (Pen.shape, "white", (0, -2, 5, 2, 3, 7, -3, 7, -5, 2)),
    ],
    "bicycle": [
        (Pen.ring, "", (-16, 0, -2, 14)),
        (Pen.ring, "", (2, 0, 16, 14)),
        (Pen.shape, "", (-9, 7, -5, -5, 7, -5, 0, 7)),
        (Pen.line, INK, (9, 7, 6, -10, 1, -10)),
    ],
    "umbrella": [
        (Pen.line, INK, (0, -2, 0, 15, -5, 15, -16, 28)),
        (Pen.dome, "", (-16, -13, 16, 15)),
    ],
    "flag": [
        (Pen.line, INK, (-16, 30, -11, -15)),
        (Pen.shape, "", (-11, -14, 15, -11, 14, 5, -13, 2)),
    ],
    "balloon": [
        (Pen.line, INK, (-16, 30, 0, 11)),
        (Pen.oval, "", (-10, -15, 10, 10)),
        (Pen.shape, "", (0, 8, 3, 13, -3, 13)),
        (Pen.oval, "white", (-6, -10, -3, -5)),
    ],
    "drum": [
        (Pen.block, "", (-13, -4, 13, 13)),
        (Pen.oval, "ivory", (-13, -8, 13, 0)),
        (Pen.line, "ivory", (-13, 1, -7, 13, 0, 2, 7, 13, 13, 1)),
        (Pen.line, INK, (-15, -15, 0, -5)),
    ],
    "suitcase": [
        (Pen.line, INK, (-5, -7, -5, -15, 5, -15, 5, -7)),
        (Pen.block, "", (-9, -7, 9, 12)),
        (Pen.oval, INK, (-9, 11, -4, 16)),
        (Pen.oval, INK, (4, 11, 9, 16)),
    ],
    "tree": [(Pen.block, "#704820", (-2, 0, 2, 12)), (Pen.oval, "#286830", (-9, -12, 9, 4))],
    "house": [
        (Pen.block, "#e8d0b0", (-8, -2, 8, 12)),
        (Pen.shape, "#903820", (-11, -2, 11, -2, 0, -12)),
        (Pen.block, "#503018", (-2, 4, 2, 12)),
    ],
    "tent": [
        (Pen.shape, "#30a8a8", (-11, 12, 11, 12, 0, -8)),
        (Pen.shape, INK, (-3, 12, 3, 12, 0, 1)),
    ],
}
IN_THE_AIR = ("kite", "umbrella", "flag", "balloon")


def paint(scene: Scene, rng: Random) -> tuple[Image.Image, tuple[Box, ...], tuple[Box, ...]]:
    """The picture, with the boxes of its faces and of its objects."""
    image = Image.new("RGB", (SIZE * FINE, SIZE * FINE))
    canvas, way = ImageDraw.Draw(image), rng.choice((-1, 1))
    horizon = rng.uniform(54, 62)
    background(Pen(canvas), scene.scenery, horizon, rng)

    landmark = Pen(canvas, 50 - way * rng.uniform(35, 39), horizon - 6, way)
    head = Pen(canvas, 50 - way * rng.uniform(3, 8), rng.uniform(40, 46), way)
    height = -2 if scene.thing in IN_THE_AIR else 32
    thing = Pen(canvas, head.x + way * 34, head.y + height - 4, way)
    strokes(landmark, scene.landmark)
    person(head, scene.trade, scene.skin, rng)
    strokes(thing, scene.thing, COLOURS[scene.colour])

    faces = (head.box(-17, -24, 17, 11),) if scene.trade else ()
    objects = (thing.box(-17, -17, 17, 17), landmark.box(-12, -13, 12, 13))
    return image.reduce(FINE), faces, objects


def strokes(pen: Pen, drawing: str, own_colour: str = "") -> None:
    for stroke, colour, xy in DRAWINGS[drawing]:
        stroke(pen, colour or own_colour, *xy)


def background(pen: Pen, scenery: str, horizon: float, rng: Random) -> None:
    sky, ground = SKY_AND_GROUND[scenery]
    pen.block(sky, 0, 0, 100, horizon)
    pen.block(ground, 0, horizon, 100, 100)
    if scenery == "beach":
        pen.block("#3898d0", 0, horizon - 10, 100, horizon)
    if scenery in ("snow", "night"):  # flakes or stars
        for _ in range(24):
            x, y = rng.uniform(0, 100), rng.uniform(0, horizon - 2)
            side = 2 if scenery == "snow" else 1
            pen.oval("white", x, y, x + side, y + side)
    if scenery == "night":
        x = rng.uniform(5, 85)
        pen.oval("#f8f0c0", x, 3, x + 10, 13)


def person(pen: Pen, trade: str | None, skin: str, rng: Random) -> None:
    """A figure whose head is at the pen's point."""
    coat = rng.choice(COATS)
    pen.line(INK, -5, 47, -3, 30, 3, 30, 5, 47, width=6)
    pen.line(coat, -13, 26, -6, 13, 6, 13, 18, 24, width=6)
    pen.block(coat, -7, 9, 7, 33)
    if trade is None:
        pen.oval(coat, -11, -12, 11, 11)
        pen.line(INK, 0, -12, 0, 6, width=1)
        return
    pen.oval(skin, -9, -9, 9, 10)
    pen.oval(INK, -5, -1, -3, 1)
    pen.oval(INK, 3, -1, 5, 1)
    pen.line(INK, -3, 5, 0, 6, 3, 5, width=1)
    strokes(pen, trade)
