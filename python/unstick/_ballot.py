"""How the ranks of a group decide things, through torch.distributed's store. No CUDA calls.

Votes are numbered, and every rank takes part in each, in order. A vote's outcome is one key, which only the
first writer sets: the last rank to agree, or any rank that refuses or ends the job. So all read the same.
"""

from typing import Any

YES, NO, END = "yes", "no", "end: "


class Ballot:
    """It has its own connection, since a wait holds up any other use of one."""

    def __init__(self, store: Any, size: int) -> None:
        self.store, self.size = store.clone(), size
        self.topics: list[str] = []

    def agree(self, vote: int) -> bool:
        """True for the rank that is the last."""
        is_last = bool(self.store.add(f"{vote}/count", 1) == self.size)
        if is_last:
            self.decide(vote, YES)
        return is_last

    def refuse(self, vote: int) -> None:
        self.decide(vote, NO)

    def end(self, vote: int, why: str) -> None:
        """Every rank will come to the first vote from there on that is still open."""
        while not self.decide(vote, END + why).startswith(END):
            vote += 1

    def decide(self, vote: int, wanted: str) -> str:
        outcome = str(self.store.compare_set(str(vote), "", wanted).decode())
        if outcome != YES:
            self.store.set(f"{vote}/failed", "")
        return outcome

    def has_failed(self, vote: int) -> bool:
        """Doesn't wait. To read the outcome itself would, if the vote had been forgotten meanwhile."""
        return bool(self.store.check([f"{vote}/failed"]))

    def is_shared(self, vote: int, topic: str, text: str) -> bool:
        """Whether every rank that has spoken on this topic had the same text."""
        key = f"{vote}/on/{topic}"
        self.topics.append(key)
        return bool(self.store.compare_set(key, "", text).decode() == text)

    def forget_topics(self) -> None:
        """Only once every rank has spoken."""
        while self.topics:
            self.store.delete_key(self.topics.pop())

    def outcome(self, vote: int) -> str:
        """Waits for it, for as long as the group's timeout."""
        return str(self.store.get(str(vote)).decode())

    def add_line(self, vote: int, line: str) -> None:
        self.store.append(f"{vote}/lines", line + "\n")

    def lines(self, vote: int) -> list[str]:
        key = f"{vote}/lines"
        return list(self.store.get(key).decode().splitlines()) if self.store.check([key]) else []

    def forget(self, votes: range) -> None:
        """Only once every rank has gone on to a later one. Several votes mean that there was a repair."""
        for vote in votes:
            for suffix in ("", "/count", *(("/failed", "/lines") if len(votes) > 1 else ())):
                self.store.delete_key(f"{vote}{suffix}")
