"""Write a student's copy of the project, in which an assignment's functions have no bodies."""

import ast
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from support import rooms
from support.console import Parser, UserError, quoted, run_command
from teaching.assignments import ASSIGNMENTS, Part

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = ("train", "evaluate", "caption", "prepare")
OTHERS = ("report/templates/*.*", "LICENSE", "requirements.txt", ".gitignore")
MARKER = ("__init__.py", "assignments.py", "examine.py", "mark.py", "checks/__init__.py")
HANDOUT = """\
# {title}

This is the code of two image captioning papers, with some functions left for you to write.

- ConCaps: *Transform, Contrast and Tell: Coherent Entity-Aware Multi-Image Captioning*
- MSSRD: *Multi-Stage Selective Re-Decoding Module for Image Paragraph Captioning*

| Paper | File | Function |
|---|---|---|
{rows}

Each has its shapes and its task where its body was. Read the top of its file first: it explains the
letters, and says where the paper is misprinted. Change nothing else, and keep the signatures.

```sh
pip install -r requirements.txt    # Python 3.11 or later
python -m teaching.mark            # a mark for each function, and a hint where it fails
```

Any correct code passes, loops too. Write the functions in any order: where yours calls one that
does not pass yet, the marker puts in a stored answer if it has one.

With full marks, train your model. It takes a few minutes, and downloads its pretrained encoders.

```sh
{training}
```
"""


def student_copy(names: Sequence[str]) -> dict[Path, bytes]:
    """Each file by its place in the copy. Tests, docs and experiments hold answers, and stay."""
    checks = [f"checks/{name}{suffix}" for name in names for suffix in (".py", ".pt")]
    wanted = [*needed(), *(ROOT / "teaching" / name for name in (*MARKER, *checks))]
    wanted += [file for pattern in OTHERS for file in ROOT.glob(pattern)]
    files = {file.relative_to(ROOT): file.read_bytes() for file in wanted}
    for name in names:
        file = Path(ASSIGNMENTS[name].file)
        for part in ASSIGNMENTS[name].parts:
            files[file] = blanked(files[file].decode(), part).encode()
    return files | {Path("README.md"): handout(names).encode()}


def needed() -> Iterator[Path]:
    """The files that the commands lead to, by import statements or by support/rooms.py.

    That leaves out stray files, and the trained systems of baselines/. Some of those hold a
    contrastive loss or SCST of their own.
    """
    named = (code.partition(":")[0] for part in rooms.PARTS.values() for code in part.values())
    modules = list({*COMMANDS, *named})
    for module in modules:  # it grows
        path = ROOT.joinpath(*module.split("."))
        for file in filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py")):
            yield file
            modules += {*imports(file), module.rpartition(".")[0] or module} - {*modules}


def imports(file: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{each.name}" for each in node.names))


def definition(source: str, function: str) -> ast.FunctionDef:
    node: Any = ast.parse(source)
    for name in function.split("."):
        node = next((each for each in node.body if getattr(each, "name", "") == name), None)
        if not node:
            raise UserError(f"the source has no {function}; correct teaching/assignments.py")
    return node


def blanked(source: str, part: Part) -> str:
    """The task takes the place of all that follows the function's docstring, comments too."""
    node, lines = definition(source, part.function), source.splitlines()
    if not ast.get_docstring(node):
        raise UserError(f"{part.function} has no docstring for the student to read; give it one")
    indent = " " * node.body[0].col_offset
    notes = (line for text in (part.shapes, part.task) for line in textwrap.wrap(text, 90))
    body = [f"{indent}# {line}" for line in notes]
    body.append(f'{indent}raise NotImplementedError("{part.function} is not written yet")')
    return "\n".join([*lines[: node.body[0].end_lineno], *body, *lines[node.end_lineno :], ""])


def handout(names: Sequence[str]) -> str:
    chosen = [ASSIGNMENTS[name] for name in names]
    rows = (
        f"| {p.place} | `{each.file}` | `{p.function}` |" for each in chosen for p in each.parts
    )
    models = dict.fromkeys(each.model for each in chosen)
    return HANDOUT.format(
        title="; ".join(each.title for each in chosen),
        rows="\n".join(rows),
        training="\n".join(f"python train.py --model {m}\npython evaluate.py" for m in models),
    )


def write_copy(names: Sequence[str], out: Path) -> None:
    if unknown := [name for name in names if name not in ASSIGNMENTS]:
        raise UserError(
            f"there is no assignment {unknown[0]!r}; choose from {', '.join(ASSIGNMENTS)}"
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists, and may hold somebody's work; choose another --out")
    for file, content in student_copy([name for name in ASSIGNMENTS if name in names]).items():
        (out / file).parent.mkdir(parents=True, exist_ok=True)
        (out / file).write_bytes(content)


def make_parser() -> Parser:
    parser = Parser(prog="python -m teaching.assign", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="one assignment, or several")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--out", type=Path, metavar="DIR", help="a new folder for the copy")
    job.add_argument("--list", action="store_true", help="name the assignments")
    job.add_argument("--store", action="store_true", help="store the source's values as right")
    return parser


def main(argv: list[str] | None = None) -> None:
    args = make_parser().parse_args(argv)
    if args.list:
        for name, each in ASSIGNMENTS.items():
            functions = ", ".join(part.function for part in each.parts)
            print(f"{name:<13}{each.title}, in {each.file}")
            print(textwrap.indent(textwrap.fill(functions, 80), " " * 15))
    elif args.store:
        from teaching.examine import store  # late, as nothing else here waits for PyTorch

        for name in ASSIGNMENTS:
            print(f"Stored {store(name)}.")
    elif not args.names:
        raise UserError(f"name an assignment to write: {', '.join(ASSIGNMENTS)}")
    else:
        write_copy(args.names, args.out)
        print(f"Wrote {args.out}. To mark it:")
        print(f"  cd {quoted(args.out)} && python -m teaching.mark")


if __name__ == "__main__":
    run_command(main)
