"""The length study."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from arithjax.papers.checkpoints import keeping_what_is_read
from arithjax.studies import Claim, Condition, Results, Shown, Study, above

SCHEMES = {name: f"{name} positions" for name in ("coupled", "abacus", "learned", "rotary")}
SCHEMES |= {"abacus": "Abacus positions", "none": "no positions"}
FITTED = 0.9
TUNED, UNTUNED = "coupled", "the recipe was tuned for coupled positions under AR alone"


class LengthStudy(Study):
    """Which positions let a transformer add longer numbers than it was trained on?"""

    name = "length"
    scales = ("quick", "tiny")
    terms: ClassVar = {
        "Coupled": "digits of equal significance share a position id.",
        "Abacus": "a digit's position id is its index in its number.",
        "AR": "autoregressive training, which predicts each token from those before it.",
        "MDM": "masked diffusion, which predicts randomly hidden digits of the answer.",
    }

    def conditions(self, scale: str) -> list[Condition]:
        def condition(name: str, label: str, scheme: str, objective: str) -> Condition:
            overrides = {"objective.name": objective}
            analyses = {"accuracy": {"decoders": "confidence" if objective == "mdm" else "greedy"}}
            return Condition(name, label, f"length:{scheme},{scale}", overrides, analyses=analyses)

        by_scheme = [condition(name, label, name, "ar") for name, label in SCHEMES.items()]
        mdm = condition("coupled_mdm", "coupled positions and MDM", "coupled", "mdm")
        return keeping_what_is_read([*by_scheme, mdm])

    def claims(self, results: Results) -> Iterator[Claim]:
        trained = _trained_digits(results)
        longer = trained + 2

        def at(name: str, digits: int) -> pd.Series:
            return results.by_seed("accuracy", name, "exact_match", digits=digits)

        def reaches(name: str, digits: int, what: str, threshold: float) -> Claim:
            statement = f"A model with {results.labels[name]} {what}"
            return above(
                statement,
                f"exact match at {digits} digits",
                at(name, digits),
                threshold,
                within=(0, 1),
            )

        def if_fair(claim: Claim, name: str) -> Claim:
            if unfitted := (at(name, trained) < FITTED).sum():
                return claim.not_tested(f"{unfitted} seed(s) did not fit the training lengths")
            return claim if name == TUNED else claim.not_tested(UNTUNED)

        for name in results.labels:
            yield reaches(name, trained, "fits the training lengths under this recipe", FITTED)
            yield if_fair(reaches(name, longer, "is mostly right two digits further", 0.5), name)
        lead = above(
            "With coupled positions, AR is ahead of MDM",
            f"exact match at {longer} digits, AR minus MDM",
            at(TUNED, longer) - at("coupled_mdm", longer),
            within=(-1, 1),
        )
        yield if_fair(lead, "coupled_mdm")

    def figures(self, results: Results) -> Iterator[Shown]:
        trained = _trained_digits(results)
        lines, maps = (Figure((12, 7), layout="constrained") for _ in range(2))
        panels = (figure.subplots(2, 3, sharex=True, sharey=True).flat for figure in (lines, maps))
        for (name, label), line, cells in zip(results.labels.items(), *panels, strict=True):
            rows = results.final("accuracy", name, "exact_match")
            line.plot(rows.pivot(index="digits", columns="seed", values="value"), ".-", lw=1)
            line.axvspan(1, trained, color="grey", alpha=0.12, lw=0)
            line.set(
                xlabel="digits of the longer operand", ylabel="exact match", ylim=(-0.03, 1.03)
            )

            rows = results.final("accuracy", name, "exact_match_by_lengths")
            lengths = rows["lengths"].str.split("+", expand=True).astype(int)
            every = np.arange(1, lengths.max(axis=None) + 1)
            grid = rows["value"].groupby([lengths[0], lengths[1]]).mean().unstack()
            image = cells.pcolormesh(
                every, every, grid.reindex(index=every, columns=every), vmin=0, vmax=1
            )
            edge = trained + 0.5
            cells.plot([0.5, edge, edge], [edge, edge, 0.5], color="tomato")
            cells.set(xlabel="digits of b", ylabel="digits of a", aspect="equal")
            cells.grid(visible=False)
            layers = results.configs[name].to_dict()["model"]["n_layers"]
            cells.locator_params("y", integer=True)
            for axes in line, cells:
                axes.set_title(f"{label}, {layers} layer{'s' if layers > 1 else ''}")
                axes.locator_params("x", integer=True)
                axes.label_outer()
        maps.colorbar(image, ax=maps.axes, label="exact match, mean over seeds")
        caption = (
            "Each line is a seed, and the training lengths are shaded. A scheme that does not fit "
            "those at this budget says nothing about longer ones. MDM decodes by confidence."
        )
        yield "by_length", caption, lines
        yield "by_both_lengths", "The training lengths lie inside the red line.", maps


def _trained_digits(results: Results) -> int:
    return int(results.configs["coupled"].to_dict()["task"]["digits"])
