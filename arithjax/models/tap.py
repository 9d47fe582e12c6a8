"""Named activations: the points at which a forward pass can be read and edited."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from jaxtyping import Array


@dataclass(frozen=True)
class Tap:
    """Passed through a model, which calls it on each named activation.

    Attributes:
      keep: names to record in `seen`; None records all.
      edits: for a name, a pure function that gives the activation to go on with.
    """

    keep: Collection[str] | None = ()
    edits: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    seen: dict[str, Array] = field(default_factory=dict)
    prefix: str = ""

    def __call__(self, name: str, activation: Array) -> Array:
        name = self.prefix + name
        if name in self.edits:
            activation = self.edits[name](activation)
        if self.keep is None or name in self.keep:
            self.seen[name] = activation
        return activation

    def wants(self, name: str) -> bool:
        name = self.prefix + name
        return self.keep is None or name in self.keep or name in self.edits

    def within(self, prefix: str) -> "Tap":
        return replace(self, prefix=self.prefix + prefix)

    @property
    def idle(self) -> bool:
        """Whether nothing is read or edited, so that a fast path may stand in for the model."""
        return self.keep is not None and not self.keep and not self.edits


NO_TAP = Tap()
