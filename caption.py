"""Caption the pictures of your own articles with a ConCaps run, or describe images with MSSRD's."""

import json
import tempfile
from pathlib import Path

from support.console import Parser, UserError, command, notice, printable, run_command
from support.presets import add_decoding_flags, given

REAL_MODEL = {
    "concaps": "{prepare} openstax; {train} --data corpora/openstax --preset warm",
    "mssrd": "{prepare} table YOUR.csv; {train} --model mssrd --data corpora/table --preset warm",
}


def make_parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="HTML, Markdown, JSON, or an image"
    )
    parser.add_argument(
        "--fetch", action="store_true", help="download the articles' remote pictures"
    )
    add_decoding_flags(parser)
    return parser


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)

    from sources.loose import read_articles
    from sources.page import fetch_pictures

    articles = [article for file in args.files for article in read_articles(file)]

    from extras.examples import Example, examples_of, fault
    from extras.trained import load_captioner, write
    from support.device import choose_device
    from support.runs import Run

    run = Run.find(args.run, holding="best.pt")
    captioner = load_captioner(run, choose_device(args.device), **given(args))
    setup, model = captioner.setup, captioner.config.model
    if setup.synthetic:
        steps = REAL_MODEL[model].format(prepare=command("prepare"), train=command("train"))
        notice(
            "This model knows only the invented world of the toy corpus, so what it says of other "
            f"pictures is nonsense. For a real one: {steps}"
        )

    with tempfile.TemporaryDirectory() as downloads:
        names, groups = [], []
        for number, article in enumerate(articles):
            local = fetch_pictures(article, Path(downloads, str(number))) if args.fetch else article
            usable: list[Example] = []
            for picture, example in zip(article.pictures, examples_of(local, Path())):
                name = picture.path or picture.url or picture.features
                if reason := fault(example.source, captioner.inputs.pictures):
                    remote = picture.url and not args.fetch
                    notice(
                        printable(f"Skipped {name}: {'remote; add --fetch' if remote else reason}.")
                    )
                    continue
                names.append(name)
                usable.append(example)
            groups.append(usable)
        if not names:
            raise UserError("no picture could be read; the lines above say why")
        captions = write(captioner, groups, args.decode)[-1]

    if args.json:
        print(json.dumps([{"image": n, "caption": c} for n, c in zip(names, captions)]))
    else:
        print("\n".join(f"{printable(n)}\n    {printable(c)}" for n, c in zip(names, captions)))


if __name__ == "__main__":
    run_command(main)
