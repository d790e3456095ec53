"""Where the modules and names of earlier releases went. Their old imports keep working."""

import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

WEB = ("addresses", "blocks", "collect", "figures", "layout", "markup", "page")
PIPELINE = ("bootstrap", "evaluation", "examples", "features", "judges", "trained", "warm_start")
FLAGS = ("add_decoding_flags", "add_flags", "given", "numbers")
SHEETS = ("HEADERS", "DELIMITERS", "MAX_TITLE_ROWS", "simplify", "find_header", "split_cells")
MARKDOWN = ("FRONT_MATTER", "NO_CAPTION", "PATH_WITH_SPACES")
MOVES = {  # a module, or module:name
    **{f"extras.{name}": f"pipeline.{name}" for name in PIPELINE},
    **{f"extras.{n}": f"experiments.{n}" for n in ("bench", "outcomes", "tables")},
    **{f"sources.{name}": f"sources.web.{name}" for name in WEB},
    **{f"support.presets:{name}": f"support.flags:{name}" for name in FLAGS},
    **{f"sources.blocks:{n}": f"sources.web.pairing:{n}" for n in ("NUMBERED", "give")},
    **{f"sources.markup:{name}": f"sources.web.markdown:{name}" for name in MARKDOWN},
    "sources.figures:CREDIT": "sources.web.credits:CREDIT",
    "extras.curves": "report.curves",
    "extras.evaluation:trained": "pipeline.trained:trained",
    "extras.experiments": "experiments.rows",
    "extras.news": "pipeline.concaps",
    "extras.news:tagger_for": "pipeline.targets:tagger_for",
    "extras.news:training_task": "train:concaps_task",
    "extras.paragraphs": "pipeline.mssrd",
    "extras.paragraphs:training_task": "train:mssrd_task",
    "extras.races": "experiments.timed_pairs",
    "extras.report": "report.page",
    "extras.stand_ins": "experiments.random_inputs",
    "extras.traces": "report.traces",
    "extras.whole_runs": "experiments.timed_training",
    "sources.loose": "sources.user_files",
    **{f"sources.table:{name}": f"sources.sheets:{name}" for name in SHEETS},
    "sources.table1": "sources.corpus_statistics",
    "support.captions_file": "sources.captions_file",
    "support.captions_file:LINE_END": "sources.files:LINE_END",
    **{f"support.device:{n}": f"support.products:{n}" for n in ("LARGE", "linear", "has_onednn")},
    "support.presets:setting": "support.settings:setting",
    "support.training:Trainer": "train:Trainer",
}
RETIRED = {  # constants whose work a library now does
    "sources.files:BYTE_ORDER_MARKS": {
        "\ufeff".encode(name): name[:6]
        for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
    },
    "sources.markup:DECLARATION": re.compile(
        rb"""<(?:meta[^<>]{0,200}?charset|\?xml[^<>]{0,50}?encoding)\s*=\s*["']?\s*([\w:.-]+)""",
        re.I,
    ),
    "sources.markup:WIDER_ENCODINGS": {"gb2312": "gb18030", "gbk": "gb18030"}
    | {"shift_jis": "cp932", "euc_kr": "cp949"},
}
PACKAGE = __name__.removesuffix("support.moved")  # "concaps." under the Python interface


class Moved:
    """The loader of a module that has moved, or that is still `there` but has lost names."""

    def __init__(self, old: str, there: Any) -> None:
        self.old, self.there = old, there

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        old = name.removeprefix(PACKAGE)
        if name not in {PACKAGE + key.partition(":")[0] for key in MOVES | RETIRED}:
            return None
        others = (each.find_spec(name, path) for each in sys.meta_path if each is not cls)
        spec: Any = ModuleSpec(name, None) if old in MOVES else next(filter(None, others))
        spec.loader = cls(old, spec.loader)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self.there:
            self.there.exec_module(module)
        else:
            module = sys.modules[PACKAGE + self.old] = import_module(PACKAGE + MOVES[self.old])
        vars(module)["__getattr__"] = self.lost_name

    def lost_name(self, name: str) -> Any:
        if f"{self.old}:{name}" in RETIRED:
            return RETIRED[f"{self.old}:{name}"]
        if f"{self.old}:{name}" not in MOVES:
            raise AttributeError(f"module {self.old!r} has no attribute {name!r}")
        module, name = MOVES[f"{self.old}:{name}"].split(":")
        return getattr(import_module(PACKAGE + module), name)

    def get_code(self, name: str) -> CodeType:
        """For python -m."""
        run = f"run_module({PACKAGE + MOVES[self.old]!r}, run_name='__main__', alter_sys=True)"
        return compile(f"from runpy import run_module; {run}", name, "exec")


sys.meta_path.insert(0, Moved)
