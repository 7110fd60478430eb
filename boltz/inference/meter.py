"""The effort that a call has spent, shown as a bar once it has run for a while."""

import sys
from typing import Self

from tqdm.auto import tqdm

DELAY = 10.0  # seconds


class Meter:
    """With no `title` it only counts."""

    def __init__(self, effort: int, title: str | None = None) -> None:
        self.effort, self.spent = effort, 0
        self._whole: Meter | None = None
        self._bar = tqdm(
            total=effort,
            desc=title,
            disable=title is None,
            delay=DELAY,
            leave=False,
            bar_format="{desc}: {percentage:.0f}% of the effort, {elapsed}{postfix}",
            mininterval=0.2 if sys.stderr is not None and sys.stderr.isatty() else DELAY,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    @property
    def left(self) -> int:
        return max(0, self.effort - self.spent)

    def spend(self, updates: int) -> None:
        self._bar.update(min(updates, self.left))
        self.spent += updates
        if self._whole is not None:
            self._whole.spend(updates)

    def part(self, share: float) -> "Meter":
        """For that share of what is left."""
        part = Meter(int(share * self.left))
        part._whole = self
        return part

    def make_way(self) -> None:
        """For a line of the log."""
        self._bar.clear()

    def say(self, news: str) -> None:
        self._bar.set_postfix_str(news, refresh=False)
