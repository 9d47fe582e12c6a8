"""The laws, for a run's answers under each of its decoders, and for its activations."""

from typing import Any

import jax
import numpy as np

from arithjax import edits
from arithjax.decoders import ORDERS, Decoder, Random
from arithjax.errors import InputError, NotEnoughData
from arithjax.export import from_params
from arithjax.laws.cases import Broken, Case, Check, require_same, scribble
from arithjax.models.transformer import Transformer
from arithjax.objectives import Objective
from arithjax.run import Run
from arithjax.tasks import VariableAddition
from arithjax.tasks.tokens import Problem

_PROBLEMS = 24


def order(case: Case, component: Any) -> None:
    problems, decoders = _problems(case), _decoders(case, component)
    usual = _decoded(case.run, problems, decoders)
    backwards = jax.tree.map(lambda x: x[:, ::-1], _decoded(case.run, problems[::-1], decoders))
    require_same(usual, backwards, "Reversing the problems")
    backwards = jax.tree.map(lambda x: x[::-1], _decoded(case.reversed_run, problems, decoders))
    require_same(usual, backwards, "Reversing the seeds")


def padding(case: Case, component: Any) -> None:
    decoders = _decoders(case, component)

    def results(run: Run) -> Any:
        # Tied weights give <pad> another logit, which no decoder reads.
        names = [name for name in run.activation_names if not name.endswith("logits")]
        spec = run.task.token_spec
        if (
            not run.config.objective.causal
            and spec.vocabulary.is_padding(np.array(spec.answer_alphabet)).any()
        ):
            # A <pad> that the model has written is an input like any other token of the answer.
            return run.activations(_problems(case), names, answer_input="masked")
        seen = run.activations(_problems(case), names)
        ablated = run.decode(
            _problems(case), edits=edits.ablate_mean(names[-2:][0], seen[names[-2:][0]])
        )
        answers = _decoded(run, _problems(case), decoders)
        return {"answers": answers, "ablated answers": ablated} | seen

    require_same(results(case.run), results(case.repadded_run), "Another <pad> embedding")
    if roomier := _with_more_room(case):
        # Stored logs were scored in a random order that is drawn over all slots.
        for decoder in (x for x in decoders.values() if x != Random.name):
            how: Any = {"decoder": decoder, "temperature": 1}
            one, other = (x.predict(_problems(case), **how) for x in (case.run, roomier))
            if not np.array_equal(one, other):
                raise Broken(f"More room for padding changes the answers of {decoder}.")


def null_edit(case: Case, component: Any) -> None:
    run, problems, names = case.run, _problems(case), case.run.activation_names
    given = [x for x in _decoders(case, component).values() if x != run.decoders[0]]
    sites = dict.fromkeys(
        [(names[0], None), (names[len(names) // 2], None), (names[-2:][0], 0), (names[-1], None)]
    )
    for site, slot in sites:
        # The first is the default. Any other is named both where it is taken and where it is put.
        for decoder in (None, *given) if site == names[-1] else (None,):
            own = run.activations(problems, site, slot=slot, decoder=decoder)[site]
            try:
                patched = run.decode(
                    problems, decoder=decoder, edits=edits.patch(site, own, slot=slot)
                )
            except InputError:
                if run.config.objective.causal or site == names[-1]:
                    raise
                continue
            expected = run.decode(problems, decoder=decoder)._replace(order=None)
            require_same(expected, patched._replace(order=None), f"A problem's own {site}")


def ownership(case: Case, _: Any) -> None:
    def results(run: Run, edit: edits.Edit) -> Any:
        patched = run.decode(_problems(case), edits=edit)
        return {
            "held_out": run.held_out,
            "training_set": run.training_set,
            "params": run.params(),
            "patched": patched,
        }

    params, site = case.run.params(), case.run.activation_names[-1]
    own = case.run.activations(_problems(case), site)[site]
    run, edit = Run(case.run.path).with_params(params), edits.patch(site, own)
    first = results(run, edit)
    kept = jax.tree.map(np.array, first)
    scribble((first, params, own))
    require_same(kept, results(run, edit), "Overwriting what was given and returned")


CHECKS: dict[str, Check] = {
    check.__name__: check for check in (order, padding, null_edit, ownership)
}


def _problems(case: Case) -> list[Problem]:
    return [*case.problems[:: -(-len(case.problems) // _PROBLEMS)], case.problems[-1]]


def _decoders(case: Case, component: Any) -> dict[str, Any]:
    """By name. A task or a model is checked under the orders, which share their programs."""
    is_causal = case.config().objective.causal
    if component.kind == Decoder.kind:
        if is_causal:
            raise NotEnoughData("A decoder is for masked diffusion.")
        return {component.name: component}
    names = case.run.decoders if is_causal or component.kind == Objective.kind else ORDERS
    return {name: name for name in names}


def _decoded(run: Run, problems: list[Problem], decoders: dict[str, Any]) -> dict[str, Any]:
    """The likeliest answers, and two samples."""
    ways: Any = {}, {"temperature": 1, "samples": 2}
    return {
        name: [run.decode(problems, decoder=decoder, **how) for how in ways]
        for name, decoder in decoders.items()
    }


def _with_more_room(case: Case) -> Run | None:
    """The same weights, on a task with longer sequences. A position table gains rows."""
    run, model = case.run, case.run.config.model
    if (
        not isinstance(run.task, VariableAddition)
        or type(model) is not Transformer
        or model.positions != "learned"
    ):
        return None
    config, params = case.config({"task.test_digits": run.task.test_digits + 1}), run.params()
    params["embed"]["position"] = np.pad(params["embed"]["position"], ((0, 0), (0, 3), (0, 0)))
    return from_params(config, params, case.new_path())
