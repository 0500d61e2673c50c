"""Notices a rank that has died. Each rank counts up in the store, and watches the next rank's count."""

import time
from typing import Any

BETWEEN_BEATS = 1.0  # Seconds.
# A live rank is silent while some call keeps the interpreter's lock.
PATIENCE = 60.0


class Heartbeat:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.store, self.rank, self.watched = store.clone(), rank, (rank + 1) % size
        self.last_count, self.silent_since = 0, time.monotonic()

    def beat(self) -> bool:
        """False if the watched rank has been silent for too long."""
        self.store.add(f"beats/{self.rank}", 1)
        count = self.store.add(f"beats/{self.watched}", 0)
        if count != self.last_count:
            self.last_count, self.silent_since = count, time.monotonic()
        return time.monotonic() - self.silent_since < PATIENCE
