"""Estimates how long the rest of a study's training will take, from its pace so far."""

from collections.abc import Mapping

from arithjax.studies.plan import PlannedRun
from arithjax.training.progress import readable_time, say

# The first estimate rests on this much training, and each later one on ten times as much.
_FIRST_SECONDS = 3.0
_GROWTH = 10


class Forecast:
    """Follows the runs of a plan, which train in its order."""

    def __init__(self, plan: Mapping[str, PlannedRun]) -> None:
        self._plan = plan
        self._work = 0
        self._seconds = 0.0
        self._due = _FIRST_SECONDS

    def record(self, name: str, start: int, stop: int, seconds: float) -> None:
        """Notes that the run `name` took `seconds` from step `start` to step `stop`."""
        # A run whose last checkpoint is damaged trains again, although no plan foresaw it.
        if name not in self._plan:
            return
        self._work += (stop - start) * self._plan[name].step_work
        self._seconds += seconds
        work_left = self._work_left(name, stop)
        if self._seconds >= self._due and work_left:
            self._due = _GROWTH * self._seconds
            wait = readable_time(work_left * self._seconds / self._work)
            say(
                f"The study's training has an estimated {wait} to go, without compiling, "
                "evaluation and analyses."
            )

    def _work_left(self, name: str, step: int) -> int:
        position = list(self._plan).index(name)
        current, *later = list(self._plan.values())[position:]
        own = (current.end - step) * current.step_work
        return own + sum((run.end - run.start) * run.step_work for run in later)
