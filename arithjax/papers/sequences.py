"""The sequences study: scratchpads, planning on path-star, and forgetting."""

from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure

from arithjax import Run
from arithjax.papers.checkpoints import keeping_what_is_read
from arithjax.studies import Claim, Condition, Results, Section, Shown, Study, above, below
from arithjax.toolkit import (
    EACH_SEED,
    SHARE,
    SIGNED_SHARE,
    Record,
    legend_below,
    new_figure,
    nth_line,
    points,
    records,
    seed_lines,
    share_axis,
    step_axis,
)

TASKS = {"parity": "Parity", "group_words": "State tracking in S3"}
VARIANTS = {"direct": "direct", "scratchpad": "with a scratchpad"}
OBJECTIVES = {"ar": "AR", "teacherless": "Teacherless", "mdm": "MDM"}
SOLVED, OFF_PLATEAU = 0.95, 0.9


def path(run: Run, step: int) -> list[Record]:
    """By slot of the path: how often it is right, and the step of decoding that fills it."""
    problems = run.held_out
    decoder = "confidence" if "confidence" in run.decoders else None
    decoded, found = run.decode(problems, step=step, decoder=decoder), []
    for seed, answer, order in zip(run.seeds, decoded.answer, decoded.order, strict=True):
        right = answer == problems.answer
        found += records({"exact_match": right.all(axis=1).mean()}, {"seed": seed})
        for slot in range(right.shape[1]):
            measured = {"right": right[:, slot].mean(), "filled_at": order[:, slot].mean() + 1}
            found += records(measured, {"seed": seed, "slot": slot})
    return found


def _final(results: Results, name: str, part: str = "", **step: int) -> pd.Series:
    metric = f"held_out_accuracy/{part}" if part else "held_out_accuracy"
    return results.by_seed("metrics", name, metric, **step)


def _setting(results: Results, name: str, setting: str) -> Any:
    return results.configs[name].to_dict()["task"][setting]


def _curves(results: Results, panels: dict[str, dict[str, str]]) -> Figure:
    """By each panel's title, its conditions and their labels."""
    figure, every = new_figure(len(panels), height=3.6)
    for axes, (title, lines) in zip(every, panels.items(), strict=True):
        for index, (name, label) in enumerate(lines.items()):
            rows = results.rows("metrics", name, "held_out_accuracy")
            seed_lines(axes, rows, label, nth_line(index))
        axes.set(title=title, ylim=(-0.02, 1))
        step_axis(axes)
        share_axis(axes, "held-out exact match")
    legend_below(figure)
    return figure


def _scratchpads(results: Results) -> Iterator[Shown]:
    panels = {title: {f"{x}_{k}": v for k, v in VARIANTS.items()} for x, title in TASKS.items()}
    yield "scratchpads", "Each line is a seed.", _curves(results, panels)
    rows = []
    for name in (name for lines in panels.values() for name in lines):
        config = results.configs[name]
        spec = config.task.token_spec
        each = spec.prompt_length + spec.answer_length
        steps = results.by_seed("thresholds", name, "steps", split="held_out")
        tokens = f"{steps.mean() * config.batch_size * each:,.0f}" if len(steps) else "-"
        rows.append(
            {
                "Condition": results.label(name),
                "Exact match": results.cell("metrics", name, "held_out_accuracy"),
                "Tokens a problem": each,
                "Of those, decoded": spec.answer_length,
                f"Seeds that reach {SOLVED}": f"{len(steps)} of {len(config.seeds)}",
                "Their mean tokens until then": tokens,
                "Tokens in all": f"{config.total_steps * config.batch_size * each:,}",
            }
        )
    yield "tokens", "What a scratchpad costs. Tokens are those of prompts and answers.", rows


def _path_star(results: Results) -> Iterator[Shown]:
    caption = "Each line is a seed. In the log, MDM decodes in a random order."
    yield "path_star", caption, _curves(results, {"Path-star": OBJECTIVES})
    rows = []
    for name in OBJECTIVES:
        scores = results.by_seed("path", name, "exact_match")
        rows.append(
            {
                "Objective": results.label(name),
                "Exact match": results.cell("accuracy", name, "exact_match_overall"),
                "Second token": f"{results.by_seed('path', name, 'right', slot=1).mean():.3f}",
                f"Seeds over {OFF_PLATEAU}": f"{(scores > OFF_PLATEAU).sum()} of {len(scores)}",
            }
        )
    yield "paths", "The second token is the choice of an arm. MDM decodes by confidence.", rows

    figure, (axes,) = new_figure(height=3.6)
    points(
        axes,
        {EACH_SEED: (results.final("path", "mdm", "filled_at").astype({"slot": int}), nth_line(0))},
        "slot",
    )
    axes.set(
        xlabel="slot of the path, from the start to the goal", ylabel="mean step that fills it"
    )
    legend_below(figure)
    yield "order", "The order in which MDM fills the path in, decoding by confidence.", figure


def _forgetting(results: Results) -> Iterator[Shown]:
    figure, (axes,) = new_figure(height=3.6)
    for index, part in enumerate(("addition", "subtraction")):
        rows = results.rows("metrics", "forgetting", f"held_out_accuracy/{part}")
        seed_lines(axes, rows, part, nth_line(index))
    axes.axvline(_setting(results, "forgetting", "switch"), color="grey", lw=1, ls=":")
    step_axis(axes)
    share_axis(axes, "held-out exact match")
    legend_below(figure)
    yield "forgetting", "Training changes its task at the dotted line. Each line is a seed.", figure


class SequencesStudy(Study):
    """What do scratchpads and masked diffusion let a small transformer learn?"""

    name = "sequences"
    scales = ("quick", "tiny")
    terms: ClassVar = {
        "AR": "autoregressive training, which predicts each token from those before it.",
        "MDM": "masked diffusion, which predicts randomly hidden tokens of the answer.",
        "teacherless": "training that predicts all of the answer from the prompt alone.",
        "scratchpad": "tokens before the answer, which are trained on and not graded.",
    }
    headline = ("helps_parity", "helps_group_words", "mdm_ar", "mdm_teacherless", "forgets")
    sections = (
        Section(
            "Scratchpads",
            "The parity of a secret subset of bits, and the product of a word of permutations. "
            "Both variants have the same model, recipe and number of fresh problems.",
            ("helps_*", "chance_*"),
            _scratchpads,
            "scratchpads",
        ),
        Section(
            "Path-star",
            "Teacher forcing gives away every token of the path but the second, which takes "
            "planning. Each objective has the best of the same four recipes, on other seeds.",
            ("guesses", "mdm_*", "backwards"),
            _path_star,
            "path_star",
        ),
        Section(
            "Forgetting",
            "One model trains on addition, and then on subtraction alone, at a constant rate.",
            ("forgets",),
            _forgetting,
            "forgetting",
        ),
    )

    def conditions(self, scale: str) -> list[Condition]:
        scored: dict[str, Any] = {"accuracy": {}, "thresholds": {"thresholds": SOLVED}}
        found = [
            Condition(
                f"{task}_{variant}",
                f"{title}, {how}",
                f"{task}:{variant},{scale}",
                parts=("scratchpads",),
                analyses=scored,
            )
            for task, title in TASKS.items()
            for variant, how in VARIANTS.items()
        ]
        for objective, label in OBJECTIVES.items():
            decoders = "confidence" if objective == "mdm" else "greedy"
            analyses: dict[str, Any] = {"accuracy": {"decoders": decoders}, "path": path}
            preset = f"path_star:{objective},{scale}"
            found.append(Condition(objective, label, preset, {}, ("path_star",), analyses))
        label = "Addition, then subtraction"
        found.append(Condition("forgetting", label, f"forgetting:{scale}", parts=("forgetting",)))
        return keeping_what_is_read(found)

    def claims(self, results: Results) -> Iterator[Claim]:
        if "scratchpads" in results.parts:
            yield from _scratchpad_claims(results)
        if "path_star" in results.parts:
            yield from _path_claims(results)
        if "forgetting" in results.parts:
            switch = _setting(results, "forgetting", "switch")
            before = _final(results, "forgetting", "addition", step=switch)
            yield above(
                "Training on subtraction undoes most of addition",
                "addition's exact match at the change, minus at the end",
                before - _final(results, "forgetting", "addition"),
                0.5,
                within=SIGNED_SHARE,
                id="forgets",
            )


def _scratchpad_claims(results: Results) -> Iterator[Claim]:
    for task, title in TASKS.items():
        direct, helped = (_final(results, f"{task}_{variant}") for variant in VARIANTS)
        chance = 1 / len(results.configs[f"{task}_direct"].task.token_spec.answer_alphabet)
        yield above(
            f"{title}: a scratchpad closes most of the gap from chance to solved",
            "exact match with one, minus without",
            helped - direct,
            0.9 * (1 - chance),
            within=SIGNED_SHARE,
            id=f"helps_{task}",
        )
        statement, quantity = f"{title}: without one, it stays near chance", "exact match"
        yield below(statement, quantity, direct, chance + 0.05, within=SHARE, id=f"chance_{task}")


def _path_claims(results: Results) -> Iterator[Claim]:
    def score(name: str) -> pd.Series:
        return results.by_seed("path", name, "exact_match")

    yield below(
        "On path-star, AR guesses the arm",
        "accuracy of the second token",
        results.by_seed("path", "ar", "right", slot=1),
        1 / _setting(results, "ar", "arms") + 0.05,
        within=SHARE,
        id="guesses",
    )
    for rival, label in ("ar", "AR"), ("teacherless", "teacherless training"):
        yield above(
            f"On path-star, MDM is ahead of {label}",
            "difference in exact match",
            score("mdm") - score(rival),
            within=SIGNED_SHARE,
            id=f"mdm_{rival}",
        )
    second, later = (
        results.by_seed("path", "mdm", "filled_at", slot=slot)
        for slot in (1, _setting(results, "ar", "length") - 2)
    )
    yield above(
        "MDM fills the path in from the goal's end",
        "step of the second token, minus that of the last but one",
        second - later,
        id="backwards",
    )
