"""What a program can rely on in a checkout: its modules, names, parameters and flags.

To record a release, in its checkout:  python PATH/TO/surface.py > released.txt
"""

import argparse
import ast
import importlib
import inspect
import sys
from functools import reduce
from pathlib import Path


def parameters(thing):
    """As "a b= *c d=!": = marks a default, and ! a parameter that must be named."""
    marks = {"VAR_POSITIONAL": "*{}", "VAR_KEYWORD": "**{}", "KEYWORD_ONLY": "{}!"}
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):  # a constant, a property, or an exception
        return []
    return [
        marks.get(p.kind.name, "{}").format(p.name + "=" * (p.default is not p.empty))
        for p in found
    ]


def flags(parser, prefix=""):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from flags(child, f"{prefix}{name}:")
        else:
            for name in action.option_strings or [action.dest]:
                yield from (f"{prefix}{name}={choice}" for choice in action.choices or [""])


def defined(body, prefix=""):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_":
            yield prefix + node.name
            if isinstance(node, ast.ClassDef):
                yield from defined(node.body, f"{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and not prefix:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            names = (n.id for n in ast.walk(target) if isinstance(n, ast.Name))
            yield from (
                name for name in names if name.isupper() and "TypeVar" not in ast.dump(node)
            )


def find(module, name):
    return reduce(getattr, name.split("."), importlib.import_module(module))


if __name__ == "__main__":
    sys.path[0] = ""
    for file in sorted(Path().rglob("[!_]*.py")):
        if file.parts[0] != "tests" and file.parts[0][0] != ".":
            module = ".".join(file.with_suffix("").parts)
            for name in defined(ast.parse(file.read_bytes()).body):
                print(module, name, *parameters(find(module, name)))
                if name == "make_parser":
                    print(module, "--", *flags(find(module, name)()))
