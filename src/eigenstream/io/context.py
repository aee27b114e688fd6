"""What the parts of one source share: the user's wishes, and the ways to tell them of trouble."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from threading import Event

from eigenstream.io.options import InputError, ReadOptions
from eigenstream.io.read_report import ReadReport

Notify = Callable[[str], None]

#: Names that are reported for each reason, of those that turn up after the head.
_MAX_LATE_NAMES = 200


class Context:
    """A file is refused, or its report counts the trouble. A live source tells of it at once."""

    def __init__(
        self, name: str, options: ReadOptions, notify: Notify, stop: Event, live: bool
    ) -> None:
        self.name, self.options, self.notify, self.live = name, options, notify, live
        self.stop = stop
        self.account, self.resources = ReadReport(), ExitStack()
        self._late: Counter[str] = Counter()

    def tell(self, message: str) -> None:
        """Say what should not wait for the end of a live source."""
        if self.live:
            self.notify(f"{self.name}: {message}")

    def doubt(self, question: str) -> None:
        """Refuse a file over what only the user can tell. A live source says so, and goes on."""
        if not self.live:
            raise InputError(f"{self.name}: {question}")
        if question not in self.account.notes:
            self.account.notes.append(question)
            self.tell(question)

    def leave_out(self, name: str, reason: str) -> bool:
        """Note a field or a tag that is no channel. True the first time, unless they are many."""
        is_news = name not in self.account.left_out and self._late[reason] < _MAX_LATE_NAMES
        if is_news:
            self.account.left_out[name] = reason
            self._late[reason] += 1
        return is_news

    def skip(self, description: str) -> None:
        """Count a malformed record. A flood of them does not become a flood of warnings."""
        self.account.add_malformed(description)
        if (count := self.account.malformed) <= 10 or count.bit_count() == 1:
            self.tell(f"skipped {description} ({count:,} so far).")

    def check_skipped(self, remedy: str) -> None:
        """Refuse a file in which malformed records are more than accidents."""
        if not self.live and self.account.malformed > max(3, self.account.rows // 20):
            raise InputError(
                f"Too much of {self.name} cannot be read. {self.account.summary()[-1]} {remedy}"
            )
