"""The count of what a command had to leave out."""

from collections import Counter

from support.console import notice, printable

WITH_EXAMPLE = "{reason} ({count:,}, such as {name})"


class Tally(Counter[str]):
    """Counts by reason. `add` also keeps the first name, as an example."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def add(self, reason: str, name: object) -> None:
        self[reason] += 1
        self.examples.setdefault(reason, printable(str(name)[:200]))

    def lines(self, form: str = WITH_EXAMPLE) -> list[str]:
        counts = self.most_common()
        return [form.format(reason=r, count=n, name=self.examples.get(r)) for r, n in counts]

    def report(self, heading: str, form: str = WITH_EXAMPLE) -> None:
        for line in self.lines(form):
            notice(f"{heading}: {line}.")
