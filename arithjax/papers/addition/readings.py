"""The paper does not say what AR's loss covers. Which reading gives its numbers?"""

from collections.abc import Iterator

from arithjax.papers.addition.claims import accuracy, alignment
from arithjax.papers.addition.conditions import EARLIER_STEPS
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

_READINGS = {"ar_c2": "the answer", "ar_c2_sequence": "the whole sequence"}
_EPOCHS = 5000
_PUBLISHED = {
    "MDM's lead": ADDITION["mdm_lead"],
    "Failures": ADDITION["failures"]["ar_c2"]["failures"],
    "Alignment": ADDITION["linear_alignment"]["ar_c2"][0],
}


def shown(results: Results) -> Iterator[Shown]:
    rows, verdicts = [], []
    for name, span in _READINGS.items():
        config = results.configs[name]
        for step in *(x for x in EARLIER_STEPS if x < config.total_steps), config.total_steps:
            found = _measures(results, name, step)
            if found["Failures"].seeds:
                where = {"AR's loss covers": span, "Epochs": f"{step // config.steps_per_epoch:,}"}
                cells = {key: interval(x) if x.seeds else "" for key, x in found.items()}
                counts = sorted({x.seeds for x in found.values() if x.seeds})
                rows.append(where | cells | {"Seeds": " or ".join(map(str, counts))})
        if results.scale == "paper" and config.total_steps == _EPOCHS * config.steps_per_epoch:
            verdicts.append(f"With the loss on {span}, {_verdict(found)}.")
    published = {key: f"{value:.3g}" for key, value in _PUBLISHED.items()}
    where = {"AR's loss covers": "published", "Epochs": f"{_EPOCHS:,}"}
    rows.append(where | published | {"Seeds": "30"})
    caption = (
        "MDM's lead over AR at six carries, AR's failures at c_2 in 5,000 sums, and AR's "
        "alignment, on C2. A reading reproduces the paper if, at the paper's size and length, its "
        "intervals hold all three published values."
    )
    yield "readings", " ".join([caption, *verdicts]), rows


def _measures(results: Results, name: str, step: int) -> dict[str, Estimate]:
    lead = accuracy(results, "mdm_c2", step=step) - accuracy(results, name, step=step)
    failures = results.by_seed("failures", name, "failures", step=step)
    return {
        "MDM's lead": estimate(lead.dropna(), SIGNED_SHARE),
        "Failures": estimate(failures, POSITIVE),
        "Alignment": estimate(alignment(results, name, step=step), SHARE),
    }


def _verdict(found: dict[str, Estimate]) -> str:
    if any(x.seeds < FEWEST_SEEDS_FOR_VERDICT for x in found.values()):
        return "there are too few seeds to tell"
    missed = [f"{x:.3g}" for key, x in _PUBLISHED.items() if not _holds(found[key], x)]
    return f"they miss {' and '.join(missed)}" if missed else "they do"


def _holds(found: Estimate, value: float) -> bool:
    return found.low is not None and found.high is not None and found.low <= value <= found.high
