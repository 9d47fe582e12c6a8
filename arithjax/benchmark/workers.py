"""Each contender runs in processes of its own, so that its threads and memory are its own too."""

import multiprocessing
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from arithjax.errors import ArithjaxError
from arithjax.posix import resource

T = TypeVar("T")

_EXIT_SECONDS = 5
_WARM_UP_STEPS = 3

# Builds a model, and gives the function that trains it for a number of steps.
Setup = Callable[[], Callable[[int], object]]


class Contender:
    """`seeds` models in all, trained at the same time by one process for each of `setups`."""

    def __init__(self, name: str, setups: Sequence[Setup], seeds: int, steps: int) -> None:
        self.name, self._seeds, self._steps = name, seeds, steps
        self.step_seconds: list[float] = []
        context = multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for setup in setups:
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            self._processes.append(
                context.Process(target=_serve, args=(setup, theirs), daemon=True)
            )
            self._processes[-1].start()
            theirs.close()
        self._answers()
        self.first_step_seconds = self._train(1)

    def warm_up(self) -> None:
        """torch.compile goes on compiling, and recording graphs, after the first step."""
        self._train(_WARM_UP_STEPS)

    def time_round(self) -> None:
        self.step_seconds.append(self._train(self._steps) / (self._steps * self._seeds))

    @property
    def median(self) -> float:
        """Seconds for one step of one seed, with the whole machine at work."""
        return statistics.median(self.step_seconds)

    def close(self) -> None:
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            pipe.close()
            process.join(_EXIT_SECONDS)
            process.kill()

    def _train(self, steps: int) -> float:
        began = time.perf_counter()
        for pipe in self._pipes:
            pipe.send(steps)
        self.peak_bytes = sum(self._answers())
        return time.perf_counter() - began

    def _answers(self) -> list[Any]:
        try:
            answers = [pipe.recv() for pipe in self._pipes]
        except EOFError:
            answers = ["its process ended"]
        if failures := [answer for answer in answers if isinstance(answer, str)]:
            self.close()
            raise ArithjaxError(f"{self.name} failed: {failures[0]}")
        return answers


def in_worker(function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function` in a new process. Only one process at a time can hold a TPU."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_answer, args=(function, arguments, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        succeeded, value = ours.recv()
        process.join(_EXIT_SECONDS)
    except EOFError:
        succeeded, value = False, "Its process ended."
    finally:
        process.kill()
    if not succeeded:
        raise ArithjaxError(value)
    return value


def peak_bytes() -> int:
    """This process's peak resident memory on the host."""
    status = Path("/proc/self/status")
    if status.exists():
        # Linux's getrusage would count the parent's memory from before this process started.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def _answer(function: Callable[..., Any], arguments: tuple[Any, ...], pipe: Connection) -> None:
    try:
        pipe.send((True, function(*arguments)))
    except ArithjaxError as error:
        pipe.send((False, str(error)))
    except Exception as error:
        traceback.print_exc()
        pipe.send((False, _first_line(error)))


def _first_line(error: Exception) -> str:
    return traceback.format_exception_only(error)[0].strip().partition("\n")[0]


def _serve(setup: Setup, pipe: Connection) -> None:
    try:
        train = setup()
        while True:
            pipe.send(peak_bytes())
            train(pipe.recv())
    except (EOFError, BrokenPipeError):
        return
    except Exception as error:
        pipe.send(_first_line(error))
