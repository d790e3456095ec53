"""Build DM800K (ConCaps §4) from Daily Mail pages. docs/data.md has the details."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from sources import collect, corpus_statistics, dailymail
from sources.dailymail import Page
from sources.files import Skipped
from sources.user_files import HTML_SUFFIXES
from support import entities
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
from support.corpus import SPLITS, Article, Corpus
from support.corpus_writer import protect_inputs, write_corpus
from support.download import Policy
from support.tally import Tally


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    protect_inputs(args.out, args.downloads, args.url_lists)
    policy = Policy(
        rate=args.rate,
        timeout=args.timeout,
        allow_private=args.allow_private,
        skip_down_hosts=args.skip_down_hosts,
    )
    images, left_out = not args.no_images, Skipped()

    with write_corpus(args.out, args.overwrite) as writer:  # the articles stream through the steps
        # 1. Parse the pages: the text, and each picture's caption, address and position.
        pages = parse(args.downloads, args.encoding, args.workers, left_out)
        # 2. Keep the articles with 1 to 10 pictures.
        pages = select(pages, args.max_images, left_out)
        # 3. Take Hermann et al.'s splits.
        lists = dailymail.find_url_lists(args.downloads, args.url_lists)
        articles = split(pages, dailymail.read_splits(lists, args.encoding), left_out)
        # 4. Download the images.
        collect.add_articles(writer, articles, args.downloads, images, policy)
        if not writer.pictures:
            raise UserError(
                f"no usable page in {args.downloads}: {', '.join(left_out.lines())}; "
                "give a folder of Daily Mail articles, or use prepare.py pages for other sites"
            )
    left_out.report("Pages left out")
    corpus = Corpus(args.out)
    print(f"Wrote {args.out}: {len(corpus):,} articles, {writer.pictures:,} pictures.", flush=True)
    # 5. Print Table 1.
    print_statistics(corpus, args.ner)
    print_next_step(corpus, images)


def parse(
    downloads: Path, encoding: str | None, workers: int | None, left_out: Tally
) -> Iterator[Page]:
    files = collect.find_pages(downloads, HTML_SUFFIXES)
    collect.notice_others(downloads, HTML_SUFFIXES | {".txt"})  # the latter are the URL lists
    read = partial(dailymail.read_page, encoding=encoding)
    for name, page in collect.read_pages(files, read, left_out, workers):
        yield page._replace(article=replace(page.article, id=name))


def select(pages: Iterable[Page], max_images: int, left_out: Tally) -> Iterator[Page]:
    for page in pages:
        if not page.article.pictures:
            left_out.add("no captioned picture", page.article.id)
        elif 0 < max_images < len(page.article.pictures):
            left_out.add(f"more pictures than --max-images {max_images}", page.article.id)
        else:
            yield page


def split(pages: Iterable[Page], splits: dict[str, str], left_out: Tally) -> Iterator[Article]:
    """Unlisted articles go to train, so that val and test stay the official ones."""
    unlisted, held_out, listed = [], set[str](), 0
    for page in pages:
        if name := dailymail.listed_split(splits, page):
            listed += 1
            held_out.update(picture.url for picture in page.article.pictures if name != "train")
            yield replace(page.article, split=name)
        elif splits:
            unlisted.append(page.article)
        else:
            yield page.article
    if not listed:
        cause = "No article is in the URL lists" if splits else "Found no URL lists (--url-lists)"
        notice(f"{cause}, so a hash of each id decides: these are not the paper's splits.")
    elif unlisted:
        notice(f"{len(unlisted):,} article(s) are in no URL list, and go to train.")
    for article in unlisted:
        if any(picture.url in held_out for picture in article.pictures):
            left_out.add("unlisted, with a picture of val or test", article.id)
        else:
            yield replace(article, split="train" if listed else "")


def print_statistics(corpus: Corpus, ner: str | None) -> None:
    """The corpus is already written, so a tagger that can't be had costs only its rows."""
    rows, captions = corpus_statistics.count_rows(corpus)
    footnote = ""
    if ner != "none":
        try:
            tagger, sample = entities.load_tagger(ner), corpus_statistics.sample(captions)
            rows += corpus_statistics.tag_rows(sample, tagger)
            footnote = f"\nPercentages: {len(sample):,} captions, tagged by {tagger.name}."
        except UserError as error:
            notice(f"The statistics lack their percentages: {error}")
    print(corpus_statistics.format_table(rows) + footnote)


def print_next_step(corpus: Corpus, images: bool) -> None:
    if empty := sorted(set(SPLITS) - {article.split for article in corpus}):
        notice(f"Warning: no article is in {' or '.join(empty)}.")
    if any(picture.path for article in corpus for picture in article.pictures):
        data = quoted(corpus.folder)
        print(f"Next: {command('train')} --model concaps --data {data} --preset paper")
    else:
        cure = "with the images in reach" if images else "without --no-images"
        print(f"No picture has an image file yet. To train, rerun with --overwrite and {cure}.")


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    add(
        "downloads", type=Path, help="Hermann et al.'s downloads, or any folder of the Mail's pages"
    )
    out = Path("corpora", "dm800k")
    add("--out", type=Path, default=out, metavar="DIR", help=f"default: {out}")
    add("--overwrite", action="store_true", help="replace a corpus at --out")
    add("--url-lists", type=Path, metavar="DIR", help="the splits; default: beside the downloads")
    add("--no-images", action="store_true", help="write the records only, with the images' urls")
    add("--skip-down-hosts", action="store_true", help="do without their images")
    add("--encoding", metavar="NAME", help="of the pages and the lists; default: a guess")
    add(
        "--ner",
        metavar="NAME",
        help="the statistics' tagger: a spaCy pipeline, a hub model or none",
    )
    for flag, least, default, meaning in (
        ("--max-images", 0, 10, "leave out articles with more; 0 lifts the limit; default: 10"),
        ("--workers", 1, None, "processes that parse; default: one for each core"),
        ("--rate", 1, 20, "requests a second to one host; default: 20"),
        ("--timeout", 1, 10, "seconds that a server may stay silent; default: 10"),
    ):
        add(flag, type=at_least(least), default=default, metavar="N", help=meaning)
    add_allow_private(parser)
    return parser


if __name__ == "__main__":
    run_command(main)
