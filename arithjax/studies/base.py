"""The study interface."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from matplotlib.figure import Figure

from arithjax.config.components import Component
from arithjax.config.fields import flatten
from arithjax.errors import InputError
from arithjax.toolkit import style
from arithjax.reporting.report import Report
from arithjax.studies import sections
from arithjax.studies.claims import Claim
from arithjax.studies.condition import Condition
from arithjax.studies.results import Results


class Study(Component):
    """A study of your own, for `reproduce`. Subclass it with a `name`, `conditions` and `claims`.
    The first line of its docstring is the report's question.

    Attributes:
      scales: the values that `scale` may take.
      terms: words that the report explains where they first occur, with their explanations.

    Example:
      >>> from arithjax.studies import Condition, above
      >>> class Learning(arithjax.Study):
      ...     name = "learning"
      ...     def conditions(self, scale):
      ...         return [Condition("ar", "AR", f"c2:ar,{scale}")]
      ...     def claims(self, results):
      ...         early, late = (results.by_seed("metrics", "ar", "loss", step=n) for n in (10, 20))
      ...         yield above("The loss falls", "loss at step 10 minus at step 20", early - late)
      >>> arithjax.reproduce("learning", "tiny").name
      'report.html'
    """

    kind = "study"
    scales: ClassVar[Sequence[str]] = ("quick", "paper", "tiny")
    terms: ClassVar[Mapping[str, str]] = {}

    def conditions(self, scale: str) -> Sequence[Condition]:
        """The runs, in the order in which they train.

        Args:
          scale: one of `scales`.
        """
        raise InputError(f"The study {self.name!r} must define conditions().")

    def claims(self, results: Results) -> Iterable[Claim]:
        """What the report gives verdicts on. It opens with the first five, in words.

        Args:
          results: `results.by_seed(analysis, condition, metric, **groupings)` gives a Series by
            seed, at the last step unless `step` is given. The analysis "metrics" is the log.

        Returns:
          Claims from `arithjax.studies.above` and `below`.
        """
        return ()

    def figures(self, results: Results) -> Iterable[tuple[str, str, Figure]]:
        """The report's own figures. It opens with the first.

        Args:
          results: `results.final(analysis, condition, metric)` gives the rows of the last step,
            `results.runs` each condition's run, and `results.labels` its label.

        Returns:
          For each, a file name without its ending, a caption, and a matplotlib figure.
        """
        return ()

    def report(self, results: Results) -> Report:
        title = inspect.cleandoc(vars(type(self)).get("__doc__") or "").partition("\n")[0]
        # A dataclass without a docstring is given its signature as one.
        question = self.name if title.startswith(f"{type(self).__name__}(") else title
        claims = list(self.claims(results))
        report = sections.open_report(question, results, claims, self.terms)
        with style.styled():
            figures = list(self.figures(results)) or [sections.curves(results)]
            report.figure(*figures[0])
            sections.add_verdicts(report, {"claims": ("The study's claims.", claims)})
            if figures[0][0] != "training":
                report.heading("More figures")
                for figure in *figures[1:], sections.curves(results):
                    report.figure(*figure)
        sections.add_method(report, results)
        sections.add_runs(report, results)
        return report

    def fixed(self, scale: str) -> tuple[str, ...]:
        """The settings, or groups of them, that no override may change: by default those that
        tell the conditions apart."""
        configs = [flatten(one.config().to_dict()) for one in self.conditions(scale)]
        paths = {path for config in configs for path in config}
        return tuple(
            path for path in paths if any(c.get(path) != configs[0].get(path) for c in configs)
        )
