"""How often a live source speaks, and so when it has fallen silent."""

from dataclasses import dataclass

#: A silence lasts this many times the longest usual wait, and outlasts a broker's restart.
PATIENCE, LEAST_SECONDS = 3, 30.0
#: While the pace is unknown: a backlog that comes in one burst says nothing of it.
UNKNOWN_SECONDS = 3600.0
_HALF_LIFE_SECONDS = 7 * 86_400  # so that a pause which comes every weekend is remembered


@dataclass
class Pace:
    longest_wait: float = 0.0
    #: The sum of the waits, in seconds.
    listened: float = 0.0

    @property
    def patience(self) -> float:
        """The seconds without a sample that make a silence."""
        usual = max(PATIENCE * self.longest_wait, LEAST_SECONDS)
        return usual if self.listened >= usual else max(usual, UNKNOWN_SECONDS)

    def learn(self, wait: float) -> None:
        """Take the seconds between two arrivals. A silence counts only as far as the patience."""
        wait = min(wait, self.patience)
        self.longest_wait = max(self.longest_wait * 0.5 ** (wait / _HALF_LIFE_SECONDS), wait)
        self.listened += wait
