"""Compares readings of the paper, which names neither its batch size nor what AR's loss covers."""

from collections.abc import Iterator
from typing import NamedTuple

from arithjax.papers.addition.claims import accuracy, alignment, minibatch_condition
from arithjax.papers.addition.conditions import EARLIER_EPOCHS
from arithjax.papers.published import ADDITION
from arithjax.studies import Results, Shown
from arithjax.toolkit import (
    FEWEST_SEEDS_FOR_VERDICT,
    POSITIVE,
    SHARE,
    SIGNED_SHARE,
    Estimate,
    estimate,
    interval,
)

_PAPER_EPOCHS = 5000
_LEAD = "MDM's lead"
_AR_FAILURES = "AR's failures"
_MDM_FAILURES = "MDM's failures"
_AR_ALIGNMENT = "AR's alignment"
_MDM_ALIGNMENT = "MDM's alignment"
_PUBLISHED = {
    _LEAD: ADDITION["mdm_lead"],
    _AR_FAILURES: ADDITION["failures"]["ar_c2"]["failures"],
    _MDM_FAILURES: ADDITION["failures"]["mdm_c2"]["failures"],
    _AR_ALIGNMENT: ADDITION["linear_alignment"]["ar_c2"][0],
    _MDM_ALIGNMENT: ADDITION["linear_alignment"]["mdm_c2"][0],
}
# A reading reproduces the paper if its intervals contain these three published values.
_DECISIVE = (_LEAD, _AR_FAILURES, _AR_ALIGNMENT)


class Reading(NamedTuple):
    """The names of the two conditions on C2 that make up one reading of the paper."""

    ar: str
    mdm: str


def readings_in(results: Results) -> list[Reading]:
    """Returns three readings at the paper scale, and two where all runs use minibatches."""
    main = Reading("ar_c2", "mdm_c2")
    minibatch = Reading(
        minibatch_condition(results, "ar_c2"), minibatch_condition(results, "mdm_c2")
    )
    whole_sequence = Reading("ar_c2_sequence", minibatch.mdm)
    if minibatch == main:
        return [main, whole_sequence]
    return [main, minibatch, whole_sequence]


def shown(results: Results) -> Iterator[Shown]:
    rows = []
    verdicts = []
    for reading in readings_in(results):
        config = results.configs[reading.ar]
        label = _label(results, reading)
        earlier_steps = [epoch * config.steps_per_epoch for epoch in EARLIER_EPOCHS]
        steps = [step for step in earlier_steps if step < config.total_steps]
        for step in *steps, config.total_steps:
            measures = _measures(results, reading, step)
            if measures[_AR_FAILURES].seeds:
                epochs = step // config.steps_per_epoch
                rows.append({"Reading": label, "Epochs": f"{epochs:,}", **_cells(measures)})
        has_paper_length = config.total_steps == _PAPER_EPOCHS * config.steps_per_epoch
        if results.scale == "paper" and has_paper_length:
            final = _measures(results, reading, config.total_steps)
            verdicts.append(f"With {label}, {_verdict(final)}.")

    published = {name: f"{value:.3g}" for name, value in _PUBLISHED.items()}
    rows.append(
        {"Reading": "published", "Epochs": f"{_PAPER_EPOCHS:,}", **published, "Seeds": "30"}
    )
    caption = (
        "All models train on C2. The lead is MDM's accuracy minus AR's at six carries. Failures "
        "are wrong tens digits in 5,000 sums, and alignment is that of Table 5. "
        "A reading reproduces the paper if, at the paper's size and length, its intervals contain "
        "the published lead, AR's failures and AR's alignment."
    )
    yield "readings", " ".join([caption, *verdicts]), rows


def _label(results: Results, reading: Reading) -> str:
    config = results.configs[reading.ar]
    batch = "a full batch" if config.steps_per_epoch == 1 else f"batch {config.batch_size}"
    span = "the whole sequence" if reading.ar == "ar_c2_sequence" else "the answer"
    return f"{batch} and AR's loss on {span}"


def _measures(results: Results, reading: Reading, step: int) -> dict[str, Estimate]:
    def failures(name: str) -> Estimate:
        return estimate(results.by_seed("failures", name, "failures", step=step), POSITIVE)

    lead = accuracy(results, reading.mdm, step=step) - accuracy(results, reading.ar, step=step)
    return {
        _LEAD: estimate(lead.dropna(), SIGNED_SHARE),
        _AR_FAILURES: failures(reading.ar),
        _MDM_FAILURES: failures(reading.mdm),
        _AR_ALIGNMENT: estimate(alignment(results, reading.ar, step=step), SHARE),
        _MDM_ALIGNMENT: estimate(alignment(results, reading.mdm, step=step), SHARE),
    }


def _cells(measures: dict[str, Estimate]) -> dict[str, str]:
    cells = {name: interval(found) if found.seeds else "" for name, found in measures.items()}
    seed_counts = sorted({found.seeds for found in measures.values() if found.seeds})
    return cells | {"Seeds": " or ".join(map(str, seed_counts))}


def _verdict(measures: dict[str, Estimate]) -> str:
    if any(measures[name].seeds < FEWEST_SEEDS_FOR_VERDICT for name in _DECISIVE):
        return "there are too few seeds to tell"
    missed = [name for name in _DECISIVE if not _contains(measures[name], _PUBLISHED[name])]
    if not missed:
        return "the intervals contain all three published values"
    return f"the intervals leave out the published value of {', '.join(missed)}"


def _contains(found: Estimate, value: float) -> bool:
    return found.low is not None and found.high is not None and found.low <= value <= found.high
