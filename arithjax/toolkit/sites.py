"""Which activation an analysis looks at."""

from arithjax.errors import InputError, NotEnoughData
from arithjax.models.hooks import head_axis as head_axis
from arithjax.models.hooks import position_axis as position_axis
from arithjax.run import Run
from arithjax.run.arguments import full_name


def has_encoder(run: Run) -> bool:
    """Whether the model is an encoder-decoder."""
    return "encoder.final" in run.activation_names


def named(run: Run, ending: str) -> list[str]:
    """The activations whose names have that ending."""
    return [full for full in run.activation_names if f".{full}".endswith(f".{ending}")]


def last_layer(run: Run, ending: str) -> str:
    """An activation of the last layer before the logits."""
    if not (found := named(run, ending)):
        raise NotEnoughData(
            f"This needs an activation named {ending!r}, and the model has only "
            f"{', '.join(run.activation_names)}. Name it with hooks(), or choose a `site`."
        )
    return found[-1]


def every_layer(run: Run, ending: str) -> list[str]:
    """The activations with that ending, or the one of that name."""
    last_layer(run, ending)
    return named(run, ending)


def choose_site(
    run: Run, asked: str | None, *, whole_problem: bool = False, by_head: bool = False
) -> str:
    """By default the residual stream just before the last MLP; for a fact about the whole problem,
    the encoder's output if there is one. `by_head` allows one that has a vector for each head."""
    if asked:
        name = full_name(asked, run.activation_names)
        if len(run.activation_shapes[name]) != 2 and not (by_head and head_axis(name) == 1):
            raise InputError(f"site must have one vector a position, and {name} has not.")
        return name
    if has_encoder(run):
        return "encoder.final" if whole_problem else last_layer(run, "post_cross_attention")
    return last_layer(run, "post_attention")
