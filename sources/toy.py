"""The toy corpus: invented news, written and drawn from a seed. It is a controlled experiment.

An article names three guests and two cities. All its pictures show one of the guests, in one of
the cities. The picture gives the action and the scenery, and its hat gives the guest's trade. Only
the text says which of the four people of that trade came, and to which city. Some pictures show a
hooded back, so that only their neighbours can settle who it is.
"""

from pathlib import Path
from random import Random

from sources.toy_pictures import COLOURS, HATS, SCENERIES, SKINS, Scene, paint
from support.console import notice, progress
from support.corpus import Article, Corpus, Picture
from support.corpus_writer import CorpusWriter, write_corpus

TOY = Path("corpora/toy")
ARTICLES = 900
ID_PREFIX = "synthetic-toy-"
HOODED_CHANCE = 0.45  # for each picture but one of an article: 30% of all

CAST = {  # as in real news, people come back, and keep their names and trades
    "builder": ("Anna Adler", "Ben Brooks", "Clara Chen", "David Diaz"),
    "chef": ("Elena Evans", "Frank Fischer", "Grace Gupta", "Henry Hansen"),
    "farmer": ("Irene Kim", "Jack Lopez", "Laura Meyer", "Martin Nolan"),
    "magician": ("Nina Patel", "Oscar Rossi", "Paula Silva", "Simon Weber"),
    "painter": ("Alice Turner", "Carl Novak", "Emma Larsen", "George Ito"),
    "sailor": ("Julia Ward", "Leo Moreno", "Maria Berg", "Victor Shaw"),
}
CITIES = (
    "Amsterdam", "Boston", "Chicago", "Copenhagen", "Dublin", "Edinburgh", "Hamburg", "Helsinki",
    "Istanbul", "Montreal", "Oslo", "Seattle", "Stockholm", "Tokyo", "Toronto", "Vancouver",
)  # fmt: skip
EVENTS = ("festival", "fair", "parade", "carnival")
TITLES = (
    "Crowds come to the {event}",
    "Three guests open the {event}",
    "A new home for the {event}",
)
OPENINGS = (
    "This year the {event} moved from {other} to {city}.",
    "The {event} opened in {city} after ten years in {other}.",
    "{city} has taken over the {event} from {other}.",
    "{other} lost the {event}, which is now held in {city}.",
)
GUEST_LISTS = (
    "The guests were {0}, {1} and {2}.",
    "Visitors met {0}, {1} and {2}.",
    "On the first day, {0} was joined by {1} and {2}.",
)
ACTIONS = {
    "kite": "flies",
    "ball": "kicks",
    "bicycle": "pushes",
    "umbrella": "opens",
    "flag": "waves",
    "balloon": "holds",
    "drum": "plays",
    "suitcase": "pulls",
}
CAPTIONS = {
    "meadow": "The {trade} {name} {action} in a meadow near {city}.",
    "beach": "On a beach in {city}, the {trade} {name} {action}.",
    "snow": "{name}, a {trade}, {action} in the snow in {city}.",
    "night": "Night falls in {city} as the {trade} {name} {action}.",
}
SETTINGS = {
    "meadow": ("in a meadow", "The grass is green and the sky is blue."),
    "beach": ("on a beach", "The sea lies beyond the yellow sand."),
    "snow": ("in the snow", "White flakes fall from a grey sky."),
    "night": ("at night", "The moon shines among the stars."),
}


def build(writer: CorpusWriter, articles: int = ARTICLES, seed: int = 0) -> None:
    for number in progress(range(articles), desc="toy articles"):
        writer.add(invent(writer, number, Random(f"toy {seed} {number}")))


def open_corpus(folder: Path | None) -> Corpus:
    """The corpus in `folder`; with none, the toy corpus, which is written when first needed."""
    if folder is None and not TOY.exists():
        notice(f"Writing the toy corpus to {TOY}.")
        with write_corpus(TOY) as writer:
            build(writer)
    return Corpus(folder or TOY)


def is_toy(corpus: Corpus) -> bool:
    return corpus[0].id.startswith(ID_PREFIX)


def invent(writer: CorpusWriter, number: int, rng: Random) -> Article:
    trades = rng.sample(sorted(HATS), 3)
    names = [rng.choice(CAST[trade]) for trade in trades]
    city, other = rng.sample(CITIES, 2)
    facts = {"event": rng.choice(EVENTS), "city": city, "other": other}
    guests = [f"the {trade} {name}" for trade, name in zip(trades, names)]
    trade, name = rng.choice(list(zip(trades, names)))
    skin = rng.choice(SKINS)  # drawn anew for each article, so that it gives no name away

    count = rng.choice((1, 2, 3, 3, 3, 4, 5))
    recognisable = rng.randrange(count)  # at least one picture shows the face
    pictures = []
    for index in range(count):
        hooded = index != recognisable and rng.random() < HOODED_CHANCE
        scene = Scene(
            scenery=rng.choice(SCENERIES),
            trade=None if hooded else trade,
            thing=rng.choice(sorted(ACTIONS)),
            colour=rng.choice(sorted(COLOURS)),
            landmark=rng.choice(("tree", "house", "tent")),
            skin=skin,
        )
        image, faces, objects = paint(scene, rng)
        path = f"images/{number:04d}-{index}.jpg"
        image.save(writer.place(path), quality=92)
        action = f"{ACTIONS[scene.thing]} a {scene.colour} {scene.thing}"
        caption = CAPTIONS[scene.scenery].format(trade=trade, name=name, action=action, city=city)
        pictures.append(Picture(path, caption, describe(scene, rng), faces=faces, objects=objects))

    opening, guest_list = rng.choice(OPENINGS).format(**facts), rng.choice(GUEST_LISTS)
    blocks: tuple[str | Picture, ...]
    blocks = (opening, pictures[0], guest_list.format(*guests), *pictures[1:])
    split = "val" if number % 10 == 1 else "test" if number % 20 in (2, 7, 12) else "train"
    return Article(f"{ID_PREFIX}{number:04d}", split, rng.choice(TITLES).format(**facts), blocks)


def describe(scene: Scene, rng: Random) -> str:
    """A paragraph of all that the picture shows, and nothing that it does not."""
    place, weather = SETTINGS[scene.scenery]
    person = scene.trade or "person"
    look = f"wears {HATS[scene.trade]}" if scene.trade else "wears a hood and looks away"
    landmark = rng.choice(("A {} stands in the background.", "There is a {} in the background."))
    thing = f"an {scene.thing}" if scene.thing[0] in "aeiou" else f"a {scene.thing}"
    return (
        f"A {person} {ACTIONS[scene.thing]} {thing} {place}. The {scene.thing} is "
        f"{scene.colour}. The {person} {look}. {landmark.format(scene.landmark)} {weather}"
    )
