"""A program written against a release keeps working. released.txt lists what it can use."""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from surface import find, flags, parameters

ROOT = Path(__file__).parents[1]
RELEASED = defaultdict(list)
for line in (ROOT / "tests/released.txt").read_text().splitlines():
    RELEASED[line.split()[0]].append(line.split()[1:])


def takes(old, new):
    """Whether every call that the `old` parameters took suits the `new` ones."""
    places = [
        [p.rstrip("=") for p in each if p[-1] != "!" and "**" not in p] for each in (old, new)
    ]
    kept = all(p in new or p.rstrip("!") + "=" + "!" * (p[-1] == "!") in new for p in old)
    optional = all(p in old or "=" in p or "*" in p for p in new)
    return kept and optional and places[1][: len(places[0])] == places[0]


@pytest.mark.parametrize("module", RELEASED)
def test_every_released_name_parameter_and_flag_is_there(module):
    for name, *old in RELEASED[module]:
        if name == "--":
            now = set(flags(find(module, "make_parser")()))
            assert [f for f in old if not {f, f.partition("=")[0] + "="} & now] == []
        else:
            assert takes(old, parameters(find(module, name))), name


@pytest.mark.parametrize(
    "new, fine",
    [("a b= c=", True), ("a= b=", True), ("a b", False), ("b= a=", False), ("a b= c!", False)]
    + [("a", False), ("x b=", False), ("a c= b=", False)],
)
def test_the_check_itself(new, fine):
    assert takes(["a", "b="], new.split()) == fine


@pytest.mark.parametrize("module", ["extras.bench", "extras.tables"])
def test_released_module_commands_start(module):
    said = subprocess.check_output([sys.executable, "-m", module, "--help"], cwd=ROOT, text=True)
    assert "--device" in said
