"""Turn a data set into a corpus for train.py. docs/data.md describes the format and the sources."""

import argparse
import re
from collections import Counter, defaultdict
from pathlib import Path

from support import rooms
from support.console import (
    Parser,
    UserError,
    add_allow_private,
    at_least,
    command,
    notice,
    quoted,
    run_command,
)
from support.corpus import SPLITS, Corpus, image_keys
from support.corpus_writer import CorpusWriter, protect_inputs, write_corpus

TABLE_FIELDS = {
    "image": "the image's path or address",
    "description": "the paragraph that MSSRD learns",
    "caption": "the caption that ConCaps learns",
    "split": "train, val or test",
    "article": "the id that rows of one article share",
    "title": "the article's title",
    "text": "the article's text",
    "credit": "the image's credit",
    "url": "the image's address",
}
CONCAPS_PRESETS = {"openstax": "warm", "pages": "warm", "goodnews": "paper", "nytimes": "paper"}


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    commands = parser.add_subparsers(dest="kind", required=True)

    def add(name: str, summary: str) -> Parser:
        each = commands.add_parser(name, help=summary, description=summary)
        out = Path("corpora", name)
        each.add_argument("--out", type=Path, default=out, metavar="DIR", help=f"default: {out}")
        each.add_argument("--overwrite", action="store_true", help="replace a corpus at --out")
        return each

    toys = {"toy": "invented news", "toy-shop": "trays of toys, for MSSRD"}
    for name, summary in toys.items():
        toy = add(name, f"{summary}, drawn and written from a seed")
        toy.add_argument("--articles", type=at_least(1), metavar="N", help="how many to invent")
        toy.add_argument("--seed", type=at_least(0), default=0, metavar="N", help="default: 0")

    openstax = add("openstax", "five open textbooks with captioned figures")
    openstax.add_argument(
        "source", type=Path, nargs="?", help="a folder of the books; without it, git fetches them"
    )

    goodnews = add("goodnews", "GoodNews, from its raw files")
    goodnews.add_argument("source", type=Path, help="the folder with captioning_dataset.json")

    nytimes = add("nytimes", "NYTimes800k, from its dump restored into MongoDB")
    nytimes.add_argument("source", help="mongodb://HOST[:PORT][/DATABASE]")

    stanford = add("stanford", "the Stanford image paragraphs")
    stanford.add_argument("source", type=Path, help="the folder with paragraphs_v1.json")

    table = add("table", "your own images and texts: CSV, Excel, JSON, COCO, Karpathy, Flickr")
    table.add_argument("source", type=Path, help="the file, or a folder of images with texts")
    table.add_argument("--join", action="store_true", help="make an image's texts one paragraph")
    for field, meaning in TABLE_FIELDS.items():
        table.add_argument(f"--{field}-column", metavar="HEADER", help=meaning)

    pages = add("pages", "your own HTML, Markdown or Word articles with figures")
    pages.add_argument("source", type=Path, help="the folder of articles")
    pages.add_argument("--no-images", action="store_true", help="write the records only")
    pages.add_argument("--skip-down-hosts", action="store_true", help="do without their images")
    add_allow_private(pages)

    for each in (goodnews, stanford, table, pages):
        each.add_argument("--encoding", metavar="NAME", help="of the text files; default: a guess")
    for each in (goodnews, nytimes, stanford, table):
        each.add_argument("--images", type=Path, metavar="DIR", help="the folder of image files")
    for each in (stanford, table):
        each.add_argument(
            "--features",
            type=Path,
            nargs="+",
            action="extend",
            default=[],
            metavar="PATH",
            help="bottom-up features: .tsv files, or a folder of <image id>.npz",
        )
    return parser


def build(writer: CorpusWriter, args: argparse.Namespace) -> None:
    from sources import goodnews, nytimes, openstax, stanford, table, toy, toy_shop

    if args.kind == "toy":
        toy.build(writer, args.articles or toy.ARTICLES, args.seed)
    elif args.kind == "toy-shop":
        toy_shop.build(writer, args.articles or toy_shop.ARTICLES, args.seed)
    elif args.kind == "openstax":
        books = args.out.resolve().with_name("openstax-books")
        openstax.build(writer, args.source or openstax.fetch(books))
    elif args.kind == "goodnews":
        goodnews.build(writer, args.source, args.images, args.encoding)
    elif args.kind == "nytimes":
        nytimes.build(writer, args.source, args.images)
    elif args.kind == "stanford":
        stanford.build(writer, args.source, args.images, args.features, args.encoding)
    elif args.kind == "table":
        headers = {field: getattr(args, f"{field}_column") for field in TABLE_FIELDS}
        columns = {field: header for field, header in headers.items() if header}
        given = args.images, args.features, columns, args.encoding, args.join
        table.build(writer, args.source, *given)
    else:
        from support.download import Policy

        policy = Policy(allow_private=args.allow_private, skip_down_hosts=args.skip_down_hosts)
        pages = rooms.find("pages", "reading a page")
        pages.build(writer, args.source, not args.no_images, policy, args.encoding)


def summarise(args: argparse.Namespace) -> None:
    """Say what the corpus holds, what it lacks, and how to train on it."""
    corpus = Corpus(args.out)
    pictures: Counter[str] = Counter()
    splits_of_file = defaultdict(set)
    seen: set[str] = set()
    articles = further = crossing = usable = captions = descriptions = with_text = 0
    for article in corpus:
        splits = [picture.split or article.split for picture in article.pictures]
        crossing += (
            len({s for s, p in zip(splits, article.pictures) if p.caption or p.description}) > 1
        )
        with_text += bool(article.title or article.paragraphs)
        keys = image_keys(article).values()
        articles += not keys or not seen.issuperset(keys)
        for picture, split, key in zip(article.pictures, splits, keys):
            has_file = (args.out / picture.path).is_file()
            has_regions = bool(picture.features) and args.kind in ("stanford", "table")
            captions += has_file and bool(picture.caption)
            descriptions += (has_file or has_regions) and bool(picture.description)
            further += key in seen
            if key not in seen:
                seen.add(key)
                pictures[split] += 1
                usable += has_file or has_regions
            if has_file:
                splits_of_file[picture.path].add(split)

    if crossing:
        notice(
            f"Warning: {crossing:,} article(s) have pictures in more than one split, so training "
            "sees the text of articles that are scored later."
        )
    if shared := sum(len(splits) > 1 for splits in splits_of_file.values()):
        notice(f"Warning: {shared:,} image file(s) appear in more than one split.")
    if empty := [split for split in SPLITS if not pictures[split]]:
        notice(f"Warning: no picture is in {' or '.join(empty)}.")

    counts = ", ".join(f"{pictures[split]:,} {split}" for split in SPLITS)
    print(f"Wrote {args.out}: {articles:,} articles, {pictures.total():,} pictures ({counts}).")
    if further:
        print(
            f"They have {pictures.total() + further:,} texts. Training learns from each, and an "
            "image is scored against all of its own."
        )
    if further and args.kind == "table":
        print("To make each image's texts one paragraph for MSSRD, rerun with --join --overwrite.")
    if not usable:
        print(f"No picture has an image file, so nothing can be trained yet. {how_to_add(args)}")
    elif usable < pictures.total():
        print(f"{pictures.total() - usable:,} picture(s) have no image file; training skips them.")
    data = f"--data {quoted(args.out)}"
    if captions and (with_text or not descriptions):  # ConCaps lives on an article's text
        preset = f" --preset {CONCAPS_PRESETS[args.kind]}" if args.kind in CONCAPS_PRESETS else ""
        print(f"Next: {command('train')} --model concaps {data}{preset}")
    if descriptions:
        preset = " --preset warm" if args.kind == "table" else ""
        print(f"Next: {command('train')} --model mssrd {data}{preset}")


def how_to_add(args: argparse.Namespace) -> str:
    if args.kind == "pages":
        return "Rerun with --overwrite and without --no-images, with the images in reach."
    features = ", or --features PATH with bottom-up features" if "features" in args else ""
    return f"Get the images, then rerun with --overwrite and --images DIR{features}."


def main(argv: list[str] | None = None) -> None:
    try:
        args = make_parser().parse_args(argv)
        options = vars(args)
        inputs = options.get("source"), options.get("images"), *options.get("features", [])
        protect_inputs(args.out, *inputs)
        with write_corpus(args.out, args.overwrite) as writer:
            build(writer, args)
    except UserError as error:  # a mistyped command is quoted back, and may hold a password
        raise UserError(re.sub(r"(mongodb[+a-z]*:/+).*@", r"\1...@", str(error))) from None
    summarise(args)


if __name__ == "__main__":
    run_command(main)
