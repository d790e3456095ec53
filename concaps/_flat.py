"""Loads the project's flat files as modules of this package.

They say `import data`, as suits a checkout that is read beside the papers. In a user's process,
`data`, `train` and `evaluate` belong to others. So each file gets an `__import__` of its own, which
reads such a name as `concaps.data`.
"""

import builtins
import pkgutil
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = str(HERE / "flat" if (HERE / "flat").is_dir() else HERE.parent)  # installed, or a checkout
OURS = {module.name for module in pkgutil.iter_modules([ROOT])} - {"concaps"}


def own_import(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    top = name.partition(".")[0]
    if level or top not in OURS:
        return builtins.__import__(name, scope, None, names, level)
    builtins.__import__(f"concaps.{name}", fromlist=names)
    return sys.modules[f"concaps.{name if names else top}"]


class Flat(SourceFileLoader):
    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("concaps.") else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        super().exec_module(module)


class Package(ModuleType):
    """Importing train.py must not replace the function `concaps.train`."""

    def __setattr__(self, name: str, value: object) -> None:
        if not (isinstance(value, ModuleType) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


sys.meta_path.insert(0, Flat)
sys.modules["concaps"].__class__ = Package
sys.modules["concaps"].__path__.append(ROOT)
