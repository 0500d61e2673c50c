"""The ranks of a group, which commit an attempt together or not at all.

Each attempt ends in a vote. While it is open, a thread looks whether some rank has refused. If so, the ranks

1. vote that they all know, since PyTorch's watchdog ends a process whose peer aborts first;
2. abort their communicators, which ends any collective that is waiting for the failed rank;
3. put their state back, and vote on that;
4. make new communicators, and vote on those. If a rank meets another fault there, they start again.

A rank that can't go on, or that has died, ends the job: this and every later attempt raises on all ranks.
"""

import atexit
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import torch
from torch import distributed

from . import _heartbeat, _parallel, _verdicts
from ._abi import library
from ._ballot import END, YES, Ballot
from ._communicators import Channel, all_groups, is_within, uses_of
from ._errors import Error
from ._health import health

BETWEEN_LOOKS = 0.02  # Seconds; more in a large group, so that the store gets at most
MOST_LOOKS = 10_000  # this many a second.
MOST_ROUNDS = 5
# Seconds. A launch that takes longer is waiting for a kernel that only the abort will end.
PATIENCE_FOR_BLOCK = 3

jobs: dict[Any, "Job"] = {}
in_attempt = threading.Lock()


class State(Protocol):
    """What an attempt was given."""

    @property
    def was_saved(self) -> bool: ...
    def restore(self) -> None: ...
    def ddps(self) -> list[Any]: ...


def start_thread(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, name=__name__, args=args, daemon=True)
    thread.start()
    return thread


@atexit.register
def end_threads() -> None:
    """PyTorch aborts if the interpreter ends while one is in its code, if only to free a group."""
    for job in list(jobs.values()):
        job.is_over.set()
        job.must_look.set()
    for each in threading.enumerate():
        if each.name == __name__:
            each.join(1)


def job_of(group: object) -> "Job":
    groups = all_groups() if distributed.is_initialized() else {}
    if not isinstance(group, distributed.ProcessGroup):
        raise TypeError(f"group must be a process group that this rank is in, not {type(group).__name__}")
    if group not in groups:
        raise ValueError("the process group has been destroyed")
    if group not in jobs:
        jobs[group] = Job(group, groups[group])
    return jobs[group]


class Job:
    def __init__(self, group: Any, store: Any) -> None:
        if not hasattr(store, "clone"):
            raise Error(f"an attempt with a group needs PyTorch 2.8 or later, not {torch.__version__}")
        self.group, self.rank = group, distributed.get_rank()
        self.gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else None
        library.unstick_python_set_rank(self.rank)
        channels = self.channels()
        for each in channels:
            each.check()
        names = {id(each.group): each.try_out(self.gpu) for each in channels}
        # The store may outlive a job that torchrun restarts.
        self.store = distributed.PrefixStore(f"unstick/{names[id(group)]}", store)
        self.ballot = Ballot(self.store, group.size())
        self.for_connecting = Ballot(self.store, group.size())
        self.vote = self.oldest_vote = 0
        self.why_ended = ""
        self.outside: tuple[list[Any], list[int]] = [], []
        self.watched: tuple[int, int] | None = None  # An open attempt's vote, and the last loss before it.
        self.is_refused = False
        self.must_look = threading.Event()
        self.has_left_block = threading.Event()
        self.has_aborted = threading.Event()
        self.is_over = threading.Event()
        start_thread(self.watch)
        start_thread(self.keep_beating)

    def channels(self) -> list[Channel]:
        return Channel.all_of([each for each in all_groups() if is_within(each, self.group)])

    def keep_beating(self) -> None:
        ranks = distributed.get_process_group_ranks(self.group)
        with suppress(RuntimeError):  # An attempt finds for itself that the store has gone.
            heartbeat = _heartbeat.Heartbeat(self.store, self.group.rank(), len(ranks))
            while not self.is_over.wait(_heartbeat.BETWEEN_BEATS) and self.group in all_groups():
                if not heartbeat.beat() and not self.why_ended:
                    why = f"rank {ranks[heartbeat.watched]} has been silent for {_heartbeat.PATIENCE:g} s"
                    Ballot(self.store, len(ranks)).end(self.vote, why)
                    break
        if self.group not in all_groups():
            jobs.pop(self.group, None)
            self.is_over.set()

    def watch(self) -> None:
        while not self.is_over.is_set():
            self.must_look.wait(max(BETWEEN_LOOKS, self.group.size() / MOST_LOOKS))
            self.must_look.clear()
            if (watched := self.watched) is None:
                continue
            try:
                if not self.has_failed(watched):
                    continue
                self.is_refused = True
                self.wait_until_out_of_nccl(watched[1])
                if not self.ballot.outcome(watched[0]).startswith(END):
                    self.ballot.agree(watched[0] + 1)
                    self.ballot.outcome(watched[0] + 1)
            except RuntimeError as error:
                self.why_ended = f"the store failed: {error}"
            self.watched = None
            try:
                self.abort(self.channels(), were_used=True)
            except Exception as error:
                self.why_ended = f"rank {self.rank} could not abort its communicators: {error}"
            self.has_aborted.set()

    def wait_until_out_of_nccl(self, last_loss: int) -> None:
        """An abort frees a communicator even under a thread that a recovery or a slow launch holds up."""
        if all(each.is_gloo for each in self.channels()):
            return
        patience_ends = time.monotonic() + PATIENCE_FOR_BLOCK
        while not self.has_left_block.wait(BETWEEN_LOOKS / 10) and time.monotonic() < patience_ends:
            if health().state == "recovering":
                patience_ends = time.monotonic() + PATIENCE_FOR_BLOCK
            elif (
                library.unstick_python_last_loss() == last_loss
                and not library.unstick_python_is_launching_collective()
            ):
                return

    def has_failed(self, watched: tuple[int, int]) -> bool:
        vote, last_loss = watched
        # The block may be waiting for a collective, or may have caught the error.
        if library.unstick_python_last_loss() != last_loss and self.watched is watched:
            self.ballot.refuse(vote)
        return self.ballot.has_failed(vote) and self.watched is watched

    def abort(self, channels: list[Channel], were_used: bool) -> None:
        """All at once, since each of NCCL's waits for the kernels of the others."""

        def abort_one(channel: Channel) -> None:
            try:
                channel.abort(were_used)
            except RuntimeError as error:
                self.why_ended = self.why_ended or f"rank {self.rank} could not abort a communicator: {error}"

        for each in [start_thread(abort_one, channel) for channel in channels]:
            each.join(_heartbeat.PATIENCE)
            if each.is_alive():
                self.why_ended = self.why_ended or f"rank {self.rank} could not abort a communicator in time"

    def begin(self) -> None:
        if self.why_ended:
            raise Error(f"the job has ended: {self.why_ended}")
        if not in_attempt.acquire(blocking=False):
            raise Error("only one attempt with a group can be open at a time")
        others = [each for each in all_groups() if not is_within(each, self.group)]
        self.outside = others, uses_of(others)
        self.is_refused = False
        self.has_left_block.clear()
        self.has_aborted.clear()
        library.unstick_python_set_agreeing(1)
        self.watched = self.vote, library.unstick_python_last_loss()

    def conclude(self, failure: BaseException | None, state: State) -> Error | None:
        """Returns what all ranks raise, unless they commit. Raises if the job has ended."""
        own_vote = self.vote
        self.has_left_block.set()
        try:
            if uses_of(self.outside[0]) != self.outside[1]:
                raise Error("the block used a group that has ranks outside the attempt's")
            if failure is not None and not isinstance(failure, Exception):
                raise Error(f"it raised {type(failure).__name__}")
            if not state.was_saved and library.unstick_python_has_lost_collective():
                raise Error("it has lost a collective from before the attempt")
            if not self.commits(failure):
                return self.repair(state)
            # All ranks are here, so none can be left with another layout than the rest.
            for each in state.ddps():
                _parallel.settle_buckets(each)
            return None
        except BaseException as error:
            if not self.end(own_vote, f"rank {self.rank} can't go on: {str(error) or repr(error)}"):
                with suppress(Exception):
                    state.restore()
            if not isinstance(error, Exception):
                raise
            raise Error(f"the job has ended: {self.why_ended}") from failure
        finally:
            library.unstick_python_set_agreeing(0)
            in_attempt.release()

    def commits(self, failure: BaseException | None) -> bool:
        if failure is None:
            is_last = self.ballot.agree(self.vote)
        else:
            if health().state == "stuck":
                raise Error(str(failure))
            # Once the ranks have begun to abort, any collective may raise.
            if isinstance(failure, Error) or not self.is_refused:
                self.ballot.add_line(self.vote, _verdicts.as_line(self.rank, failure))
            self.ballot.refuse(self.vote)
        if not self.is_agreed():
            return False
        self.watched = None
        if is_last:
            self.ballot.forget(range(self.oldest_vote, self.vote - 1))
        self.oldest_vote = self.vote - 1
        return True

    def is_agreed(self) -> bool:
        """Waits for the outcome of the present vote, and goes on to the next."""
        outcome = self.ballot.outcome(self.vote)
        if outcome.startswith(END):
            self.why_ended = self.why_ended or outcome.removeprefix(END)
        if self.why_ended:
            raise Error(self.why_ended)
        self.vote += 1
        return outcome == YES

    def meet(self) -> None:
        self.ballot.agree(self.vote)
        self.is_agreed()

    def reset_ddps(self, state: State) -> None:
        counts: Counter[str] = Counter()
        for each in state.ddps():
            _parallel.reset(each)
            counts[name := each.process_group.group_name] += 1
            if not self.ballot.is_shared(self.vote, f"{name}/{counts[name]}", _parallel.layout_of(each)):
                raise Error("the failure came while DDP was laying out its buckets, which now differ by rank")

    def repair(self, state: State) -> Error:
        refused = self.vote - 1
        self.must_look.set()
        self.has_aborted.wait()
        self.is_agreed()
        for _ in range(MOST_ROUNDS):
            library.unstick_python_wait_for_all()
            state.restore()
            self.reset_ddps(state)
            if health().state == "stuck":
                raise Error(f"its GPU is stuck: {health().reason or health().would_decline}")
            self.meet()
            self.ballot.forget_topics()
            verdict = _verdicts.as_exception(self.ballot.lines(refused))
            if self.reconnect():
                return verdict
        raise Error(
            f"new communicators could not be made in {MOST_ROUNDS} tries: {self.ballot.lines(self.vote - 2)}"
        )

    def reconnect(self) -> bool:
        """On another thread, which stays behind for good if a rank that it is waiting for has failed."""
        vote, old, ballot = self.vote, self.channels(), self.for_connecting
        made: list[Channel] = []

        def connect() -> None:
            try:
                if self.gpu is not None:
                    torch.cuda.set_device(self.gpu)
                for each in old:
                    made.append(each.successor(distributed.PrefixStore(f"{vote}/groups", ballot.store)))
                    made[-1].try_out(self.gpu)
                ballot.agree(vote)
            except Exception as error:
                with suppress(RuntimeError):
                    ballot.add_line(vote, f"rank {self.rank}: {error!r}"[: _verdicts.LONGEST_TEXT])
                    ballot.refuse(vote)

        start_thread(connect)
        if self.is_agreed():
            for each in made:
                each.install()
            return True
        self.for_connecting = Ballot(self.store, self.group.size())
        self.meet()
        self.abort(made, were_used=False)
        return False

    def end(self, own_vote: int, why: str) -> bool:
        """True if the attempt has committed all the same, since this rank had agreed."""
        self.why_ended, has_committed = self.why_ended or why, False
        with suppress(RuntimeError):
            has_committed = self.ballot.decide(own_vote, END + self.why_ended) == YES
            self.ballot.end(own_vote, self.why_ended)
        if has_committed:
            self.watched = None
        if self.watched is not None:
            self.must_look.set()
            self.has_aborted.wait(_heartbeat.PATIENCE)
        return has_committed
