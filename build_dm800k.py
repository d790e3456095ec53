"""Build DM800K (ConCaps §4) from Daily Mail pages. docs/data.md describes the steps."""

from pathlib import Path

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
from support.corpus import SPLITS, Corpus, protect_inputs, write_corpus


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


def print_statistics(corpus: Corpus, ner: str | None) -> None:
    """The corpus is already written, so a tagger that can't be had costs only its rows."""
    from sources import corpus_statistics
    from support.entities import load_tagger

    rows, captions = corpus_statistics.count_rows(corpus)
    footnote = ""
    if ner != "none":
        try:
            tagger, sample = load_tagger(ner), corpus_statistics.sample(captions)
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


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    protect_inputs(args.out, args.downloads, args.url_lists)

    from sources import dailymail
    from support.download import Policy

    with write_corpus(args.out, args.overwrite) as writer:
        dailymail.build(
            writer,
            args.downloads,
            args.url_lists,
            images=not args.no_images,
            max_images=args.max_images,
            workers=args.workers,
            policy=Policy(rate=args.rate, timeout=args.timeout, allow_private=args.allow_private),
        )
    corpus = Corpus(args.out)
    print(f"Wrote {args.out}: {len(corpus):,} articles, {writer.pictures:,} pictures.", flush=True)
    print_statistics(corpus, args.ner)
    print_next_step(corpus, images=not args.no_images)


if __name__ == "__main__":
    run_command(main)
