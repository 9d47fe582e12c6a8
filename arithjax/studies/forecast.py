"""Estimates how long the rest of a study's training will take, from its pace so far."""

from collections.abc import Mapping

from arithjax.studies.plan import PlannedRun
from arithjax.training.progress import readable_time, say

# The first estimate rests on this much training, and each later one on ten times as much.
_FIRST_SECONDS = 3.0
_GROWTH = 10


class Forecast:
    """Times a plan's runs, and prints the time left. The runs must train in the plan's order."""

    def __init__(self, plan: Mapping[str, PlannedRun]) -> None:
        self._plan = plan
        self._work = 0
        self._seconds = 0.0
        self._next_estimate_seconds = _FIRST_SECONDS

    def record(self, name: str, start: int, stop: int, seconds: float) -> None:
        """Notes that the run `name` took `seconds` from step `start` to step `stop`."""
        # The forecast ignores an unplanned run, such as one whose last checkpoint was damaged.
        if name not in self._plan:
            return
        self._work += (stop - start) * self._plan[name].step_work
        self._seconds += seconds
        work_left = self._work_left(name, stop)
        if self._seconds >= self._next_estimate_seconds and work_left:
            self._next_estimate_seconds = _GROWTH * self._seconds
            wait = readable_time(work_left * self._seconds / self._work)
            say(
                f"The study's training has an estimated {wait} to go, not counting compilation, "
                "evaluation and analyses."
            )

    def _work_left(self, name: str, step: int) -> int:
        position = list(self._plan).index(name)
        current, *later = list(self._plan.values())[position:]
        current_work = (current.end - step) * current.step_work
        return current_work + sum((run.end - run.start) * run.step_work for run in later)
