"""The study interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from matplotlib.figure import Figure

from arithjax.config.components import Component
from arithjax.config.fields import flatten
from arithjax.errors import InputError
from arithjax.studies.claims import Claim
from arithjax.studies.condition import Condition
from arithjax.studies.results import Results

# A file name without its ending, a caption, and a figure or a table's rows.
Shown = tuple[str, str, Figure | list[dict[str, Any]]]


class Section(NamedTuple):
    """A part of a report.

    Attributes:
      text: what it measures.
      claims: the ids of those that it states in words. An id may hold `*`.
      shows: a function of the results, which gives its figures and tables.
      part: the part of the study that it needs. Until that has run, it is left out.

    Example:
      >>> def seeds(results):
      ...     rows = [{"Run": name, "Seeds": len(x.seeds)} for name, x in results.configs.items()]
      ...     yield "seeds", "How many seeds each run has.", rows
      >>> arithjax.studies.Section("Seeds", "The size of each ensemble.", shows=seeds).heading
      'Seeds'
    """

    heading: str
    text: str
    claims: Sequence[str] = ()
    shows: Callable[[Results], Iterable[Shown]] | None = None
    part: str | None = None


class Study(Component):
    """A study of your own, for `reproduce`. Subclass it with a `name`, `conditions` and `claims`.
    The first line of its docstring is the report's question.

    Attributes:
      scales: the values that `scale` may take.
      terms: words that the report explains where they first occur, with their explanations.
      headline: the ids of the claims to open with, where there are such. By default the first five.
        Claims that the runs settle come first.
      sections: what follows the verdicts.
      notes: paragraphs for the report's method.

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
    headline: ClassVar[Sequence[str]] = ()
    sections: ClassVar[Sequence[Section]] = ()
    notes: ClassVar[Sequence[str]] = ()

    def conditions(self, scale: str) -> Sequence[Condition]:
        """The runs, in the order in which they train.

        Args:
          scale: one of `scales`.
        """
        raise InputError(f"The study {self.name!r} must define conditions().")

    def claims(self, results: Results) -> Iterable[Claim]:
        """What the report gives verdicts on.

        Args:
          results: `results.by_seed(analysis, condition, metric, **groupings)` gives a Series by
            seed, at the last step unless `step` is given. The analysis "metrics" is the log.

        Returns:
          Claims from `arithjax.studies.above` and `below`.
        """
        return ()

    def further_claims(self, results: Results) -> Iterable[Claim]:
        """Questions beyond the main ones, which get a table of their own.

        Args:
          results: as for `claims`.
        """
        return ()

    def figures(self, results: Results) -> Iterable[Shown]:
        """The report's own figures. It opens with the first.

        Args:
          results: `results.final(analysis, condition, metric)` gives the rows of the last step,
            `results.configs` each condition's config, and `results.labels` its label.

        Returns:
          For each, a file name without its ending, a caption, and a matplotlib figure.
        """
        return ()

    def fixed(self, scale: str) -> tuple[str, ...]:
        """The settings, or groups of them, that no override may change: by default those that
        tell the conditions apart, except for which checkpoints are kept."""
        configs = [flatten(one.config().to_dict()) for one in self.conditions(scale)]
        paths = {path for config in configs for path in config}
        paths = {path for path in paths if not path.startswith("checkpoint.")}
        return tuple(
            path for path in paths if any(c.get(path) != configs[0].get(path) for c in configs)
        )
