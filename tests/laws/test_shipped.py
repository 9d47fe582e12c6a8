"""Every component that arithjax ships obeys every law, but for the exceptions listed here."""

import inspect
import pkgutil
from pathlib import Path

import pytest
from helpers import BRIEF, shipped

import arithjax
from arithjax.config import make_config, resolve
from arithjax.config.presets import summaries
from arithjax.laws import LAWS, of_training, outcomes
from arithjax.laws.cases import Case, cases_for

CASES = list(cases_for(Path()))
# Between them, these have each layout and each objective.
CHIEF = "fixed_ar", "varied_mdm", "encoder_decoder_ar"
MATRIX = [pytest.param(x, marks=[] if x in CHIEF else pytest.mark.matrix) for x in CASES]
# Where each is held to every law.
HOMES = {
    **dict.fromkeys(["accuracy", "attention", "patching", "attribution", "sampling"], "varied_ar"),
    **dict.fromkeys(["failures", "steering"], "fixed_mdm"),
    "fourier": "modular_ar",
    **dict.fromkeys(["edges", "interchange"], "varied_ar"),
}
USUAL_HOME = "encoder_decoder_ar"
COSTLY = [
    "alignment",
    "attention",
    "attribution",
    "edges",
    "erasure",
    "failures",
    "fourier",
    "interchange",
    "learning_coefficient",
    "patching",
    "probes",
    "sampling",
    "sharpness",
    "similarity",
    "steering",
]

LANDSCAPE = ["sharpness", "learning_coefficient"]
EXCEPTIONS = {
    "null_model": {
        "thresholds": "It reads the log.",
        "predictability": "It needs no model.",
        "svm_decoding": "Its control is on shuffled labels, at every step.",
        "gaussian_theory": "It sets a measurement beside a formula, for any weights.",
        **dict.fromkeys(
            ["geometry", "representation", "attention"], "It describes, and tests nothing."
        ),
        **dict.fromkeys(
            ["patching", "attribution"], "It divides a logit, of any weights, in parts."
        ),
        **dict.fromkeys(LANDSCAPE, "Random weights have a curvature too."),
    },
    "no_leak": {
        "thresholds": "It reads the log, which test_leaks.py checks.",
        "predictability": "It needs no model.",
        "failures": "Its problems are unconstrained, and not called held out.",
        **dict.fromkeys(
            ["geometry", "svm_decoding", "alignment", "gaussian_theory", *LANDSCAPE],
            "It reads the training set.",
        ),
        **dict.fromkeys(
            ["probes", "representation", "similarity", "attention", "patching", "edges"],
            "It scores no answers.",
        ),
    },
    "padding": {
        "thresholds": "It reads the log.",
        **dict.fromkeys(["failures", "steering", "fourier"], "Its task has no padding."),
    },
    "symmetry": {"thresholds": "It reads the log."},
}


def unmet(component, laws, cases):
    """The laws that apply on none of the cases. None may be broken."""
    options = BRIEF.get(component.name, {})
    if component.name in ("accuracy", "sampling") and cases[0].name.endswith("mdm"):
        # Every decoder is held to the laws below.
        options = options | {"decoders": "confidence:tokens_per_step=2"}
    component = component(**options) if options else component
    if component.name == "learning_coefficient":
        # Its noise is drawn weight by weight, so it is symmetric only in distribution.
        laws = [law for law in laws if law != "symmetry"]
    found = list(outcomes(component, laws, cases))
    assert not [x for x in found if x.outcome == "broken"]
    return {x.law for x in found} - {x.law for x in found if x.outcome == "holds"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=pytest.mark.long if x in COSTLY else []) for x in shipped("analysis")],
)
def test_an_analysis(cases, name):
    excepted = {law for law in EXCEPTIONS if name in EXCEPTIONS[law]}
    home = cases[HOMES.get(name, USUAL_HOME)]
    assert unmet(shipped("analysis")[name], LAWS, [home]) == excepted


@pytest.mark.long
@pytest.mark.parametrize("case", MATRIX)
def test_every_analysis_on_every_layout(cases, case):
    # The other laws do not depend on the layout, and these two only on the architecture.
    laws = ["order", "padding", *["symmetry", "no_leak"] * (case in (USUAL_HOME, "fixed_ar"))]
    others = [x for name, x in shipped("analysis").items() if HOMES.get(name, USUAL_HOME) != case]
    assert sum("order" not in unmet(analysis, laws, [cases[case]]) for analysis in others) >= 3


@pytest.mark.long
@pytest.mark.parametrize("case", MATRIX)
def test_each_objective_with_all_of_its_decoders(cases, case):
    objective = shipped("objective")[case.rpartition("_")[2]]
    laws = "order", "padding", "null_edit", "ownership"
    assert unmet(objective, laws, [cases[case]]) == (
        {"padding"} if case.startswith(("fixed", "modular")) else set()
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "name", sorted(set(shipped("objective")) - {case.rpartition("_")[2] for case in CASES})
)
def test_each_other_objective(name, tmp_path):
    objective = shipped("objective")[name]
    case = cases_for(tmp_path, [objective])["varied_ar" if objective.causal else "varied_mdm"]
    assert not unmet(objective, ["order", "padding", "null_edit", "ownership"], [case])


def test_those_are_all_the_decoders():
    assert set(shipped("decoder")) == set(shipped("objective")["mdm"]().decoders)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if x == "sgd" else pytest.mark.long) for x in shipped("optimizer")],
)
def test_an_optimizer(name, tmp_path):
    optimizer = shipped("optimizer")[name]
    # Freshness is of a user's code.
    assert unmet(optimizer, LAWS, [cases_for(tmp_path, [optimizer])["modular_ar"]]) == {"freshness"}


def case_of(task, folder):
    specs = (f"{name}:tiny" for name in summaries() if name not in ("custom", "retrain"))
    spec = next(spec for spec in specs if resolve(spec).task.name == task)
    return Case(task, folder, make_config(spec, {"train.steps": 2}))


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[] if x == "addition" else pytest.mark.long) for x in shipped("task")],
)
def test_a_tasks_sources(name, tmp_path):
    assert not unmet(shipped("task")[name], ["no_leak", "round_trip"], [case_of(name, tmp_path)])


@pytest.mark.long
def test_those_are_all_the_sources(tmp_path):
    found = pkgutil.walk_packages(arithjax.tasks.__path__, "arithjax.tasks.")
    modules = (pkgutil.resolve_name(x.name) for x in found)
    classes = {x for module in modules for _, x in inspect.getmembers(module, inspect.isclass)}
    sources = {
        x for x in classes if hasattr(x, "can_draw") and not getattr(x, "_is_protocol", False)
    }

    class Copy(arithjax.SequenceTask):
        name = "copy"

        def vocabulary(self):
            return "abc"

        def sample(self, rng):
            return rng.choice(list("abc"), 7)

        def answer(self, prompt):
            return prompt

    cases = [case_of(name, tmp_path / name) for name in shipped("task")]
    cases.append(cases_for(tmp_path, [Copy])["single_stack_ar"])
    assert {
        type(split.source) for case in cases for _, split in of_training.splits_of(case)
    } == sources
