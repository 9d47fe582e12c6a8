"""Mixtures and curricula: their tokens, their batches, their test sets and their logs."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ALL_BRIEFLY, assert_same, cli, planted

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.config import resolve
from arithjax.tasks import Addition, Collatz, Gcd, Modular, Multiplication, Sorting, Subtraction
from arithjax.toolkit import select
from arithjax.training.data import data_for


class Three(arithjax.Mixture):
    name = "three"

    def parts(self):
        return {
            "plus": Addition(digits=2),
            "minus": Subtraction(digits=2),
            "times": Multiplication(digits=1),
        }

    def weights(self, step):
        return {"plus": 1.0, "minus": 3 * (step >= 10), "times": 0}


class Copy(arithjax.SequenceTask):
    name = "echo"

    backwards: bool = False

    def vocabulary(self):
        return "abc"

    def sample(self, rng):
        return ["abc"[x] for x in rng.integers(0, 3, 5)]

    def answer(self, prompt):
        return prompt[::-1] if self.backwards else prompt


def mixture(parts, weights=None):
    members = {"name": "mixed", "__module__": __name__, "parts": lambda _: parts}
    return type("Mixed", (arithjax.Mixture,), members | ({"weights": weights} if weights else {}))


def config(task=Three, overrides=None):
    return arithjax.preset("custom:ar,tiny", overrides, task=task)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    settings = {"eval.size": 200, "train.steps": 24, "eval.every": 8}
    return arithjax.train(config(Three, settings), tmp_path_factory.mktemp("three"), progress=False)


def test_any_parts_are_spelled_and_read_back():
    parts = {
        "plus": Addition(digits=1, use_scratchpad=True),
        "minus": Subtraction(digits=1, digit_order="lsd_first"),
        "gcd": Gcd(),
        "collatz": Collatz(base=16),
        "residue": Modular(modulus=13, operation="multiplication"),
        "sort": Sorting(length=9),
        "copy": Copy(),
    }
    task = mixture(parts)()
    texts = "7+8", "3-9", "gcd: 12,18", "collatz: 255", "residue: 12*5", "3 1 2 " * 3, "a b c c b"
    problems = task.parse_all(texts)
    tokens, names = task.encode(problems), np.array(task.token_spec.vocabulary.names)
    assert [x.part for x in task.decode(tokens)] == list(parts)
    answers = ["15", "-6", "6", "766", "8", "1 1 1 2 2 2 3 3 3", "a b c c b"]
    assert task.read_answers(tokens, tokens.answer).tolist() == answers
    assert " ".join(names[tokens.answer[0, :8]]) == "5 1 <answer> 0 1 5 <eos> <pad>"
    assert " ".join(names[tokens.prompt[1, :5]]) == "3 - 9 = <pad>"
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("resample", ["never", "epoch", "step"])
def test_batches_follow_the_weights_and_hold_no_test_problem(resample):
    checked = resolve(config(Three, {"data.resample": resample}))
    data, task = data_for(checked), checked.task
    kept = jax.tree.map(lambda x: jnp.asarray(x[0]), data.kept([0]))
    batch = backend.jit(lambda: jax.vmap(lambda x: data.batch_at(0, kept, x))(jnp.arange(50)))()
    drawn = task.decode(jax.device_get(batch))
    early, late = ([x for one in part for x in one] for part in (drawn[:10], drawn[10:]))
    assert {x.part for x in early} == {"plus"}
    counts = collections.Counter(x.part for x in late)
    assert counts.keys() == {"plus", "minus"}
    assert counts["minus"] / len(late) == pytest.approx(0.75, abs=0.04)
    assert not {*early, *late} & set(task.decode(data.held_out))
    if resample == "never":
        # An epoch of one part is that part's whole set.
        assert len(set(early[:128])) == 128
        assert {*early, *late} <= set(task.decode(kept))


def test_each_part_has_the_test_set_that_it_has_alone(three, tmp_path):
    alone = planted(config(Subtraction(digits=2)), tmp_path)
    tested = three.task.decode(three.held_out)
    assert [x.problem for x in tested if x.part == "minus"] == alone.task.decode(alone.held_out)
    assert sum(x.part == "times" for x in tested) == 25
    assert not three.trained_on([f"{a}*{b}" for a in range(10) for b in range(10)]).any()


def test_the_log_and_accuracy_score_each_part(tmp_path):
    small = mixture({"plus": Addition(digits=1), "times": Multiplication(digits=1)})
    own = {"train.steps": 60, "eval": {"every": 60, "size": 100}, "optimizer.learning_rate": 0.02}
    run = arithjax.train(config(small, own), tmp_path / "run", progress=False)
    tested, table = run.task.decode(run.held_out), arithjax.analyze(run, "accuracy")
    true = [a + b if part == "plus" else a * b for part, (a, b) in tested]
    right = run.predict(tested) == list(map(str, true))
    assert 0 < right.mean() < 1
    for part in "plus", "times":
        expected = right[:, [x.part == part for x in tested]].mean(axis=1).tolist()
        assert select(run.metrics, f"held_out_accuracy/{part}", step=60).value.tolist() == expected
        assert select(table, "exact_match", part=part).value.tolist() == expected
        apart = arithjax.analyze(run, "accuracy", part=part, features="part")
        assert select(apart, "exact_match", part="all").value.tolist() == expected


def test_a_run_resumes_bit_for_bit_across_a_change_of_weights(three, tmp_path):
    settings = {"eval.size": 200, "eval.every": 8}
    for steps in 8, 24:
        run = arithjax.train(
            config(Three, settings | {"train.steps": steps}), tmp_path, progress=False
        )
    assert_same(run.params(), three.params())
    assert (tmp_path / "metrics.csv").read_text() == (three.path / "metrics.csv").read_text()


def test_no_part_trains_on_a_prompt_that_another_is_tested_on():
    for parts in (
        {"short": Multiplication(digits=1), "long": Multiplication(digits=2)},
        {"few": Addition(digits=3, max_carries=1), "any": Addition(digits=3, max_carries=None)},
        {"forwards": Copy(), "backwards": Copy(backwards=True)},
    ):
        checked = resolve(config(mixture(parts), {"data.resample": "step"}))
        data, task = data_for(checked), checked.task
        drawn = backend.jit(lambda x=data: x.source.draw(jax.random.key(0), 20_000))()
        assert not arithjax.tasks.among(data.held_out.prompt, np.asarray(drawn.prompt)).any()
        assert {x.part for x in task.decode(data.held_out)} == set(parts)


def test_a_prompt_of_two_parts_must_name_one():
    task = mixture({"forwards": Copy(), "backwards": Copy(backwards=True)})()
    with pytest.raises(ArithjaxError, match="as in 'forwards: a b c c c'"):
        task.parse("a b c c c")
    problems = task.parse_all(["forwards: a b c c c", "backwards: a b c c c"])
    assert task.decode(task.encode(problems)) == problems
    assert task.answer_text(problems[1]) == "c c c b a"


def test_a_graft_knows_what_a_part_trained_on(three, tmp_path):
    source = [x.problem for x in three.task.decode(three.training_set)[0] if x.part == "minus"]
    settings = {"init": {"run": three.path, "copy": "*"}, "train.steps": 1, "data.seed": 5}
    graft = arithjax.train(config(Subtraction(digits=2), settings), tmp_path, progress=False)
    assert graft.trained_on(source)[0].all()
    assert not graft.trained_on(graft.held_out).any()


@pytest.mark.long
def test_every_analysis_takes_a_part(three, capsys, tmp_path):
    flags = "--workdir", three.path, "--output", tmp_path, "--part=minus", "--digit=2"
    status, output, _ = cli(capsys, *ALL_BRIEFLY, *flags)
    assert status == 0, output
    assert {"accuracy", "patching", "probes", "erasure"} <= {x.stem for x in tmp_path.glob("*.png")}
    assert "borrow_in" in set(arithjax.read_table(tmp_path / "probes.csv")["target"])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda _, step: {"a": 1 if step < 5 else 0, "b": 1}, "Use jax.numpy"),
        (lambda _, step: {"a": 1}, "must give a dict of a, b"),
        (lambda _, step: {"a": 1 - step / 8, "b": 1}, "at step 9. Weights must"),
        (lambda _, step: {"a": step < 5, "b": step > 5}, "at step 5. Weights must"),
    ],
)
def test_faulty_weights_are_refused(weights, message, tmp_path):
    task = mixture({"a": Addition(digits=1), "b": Subtraction(digits=1)}, weights)
    with pytest.raises(ArithjaxError, match=message):
        arithjax.train(config(task), tmp_path)
    assert not list(tmp_path.iterdir())


def test_edited_weights_are_noticed(tmp_path):
    def define(switch=500, small=1e-3):
        parts = {"a": Addition(digits=1), "b": Subtraction(digits=1), "c": Copy()}
        return mixture(parts, lambda _, step: {"a": 1, "b": step >= switch, "c": small})

    planted(config(define()), tmp_path)
    # The digest has the parts that are trained on, since a graft's record of leaks rests on it.
    for edit, message in (
        ({"switch": 501}, "weights"),
        ({"small": 9e-4}, "small"),
        ({"small": 0}, "other problems"),
    ):
        define(**edit)
        with pytest.raises(ArithjaxError, match=message):
            arithjax.load(tmp_path)


def test_a_problem_counts_for_the_narrowest_part_that_draws_it():
    class Long(Copy):
        name = "long_echo"

        shortest: int = 12

        def sample(self, rng):
            return ["abc"[x] for x in rng.integers(0, 3, self.shortest + rng.integers(2))]

    carries = {"easy": Addition(digits=2, max_carries=0), "hard": Addition(digits=2)}
    task = mixture(carries | {"short": Long(), "long": Long(shortest=14)})()
    expected = {
        f"{a}+{b}": "hard" if a % 10 + b > 9 else "easy" for a in range(20) for b in range(9)
    }
    expected |= {" ".join(x * 4): "short" for x in itertools.product("abc", repeat=3)}
    counted = task.decode(task.encode(task.parse_all(list(expected))))
    assert [x.part for x in counted] == list(expected.values())


def test_files_keep_their_parts(tmp_path):
    lines = {"first": range(40), "second": range(40, 80)}
    text = "".join(f"{part}: {a}+1\n" for part in lines for a in lines[part])
    (tmp_path / "train.txt").write_text(text)
    (tmp_path / "test.txt").write_text("1+2\n" * 300 + "1-2\n" * 20)
    parts = dict.fromkeys(lines, Addition(digits=2)) | {"minus": Subtraction(digits=2)}
    task = mixture(parts, lambda _, step: {"first": step < 1, "second": step >= 1, "minus": 0})
    files = {f"data.{x}_file": tmp_path / f"{x}.txt" for x in ("train", "test")}
    run = arithjax.train(config(task, files | {"train.steps": 2}), tmp_path / "run", progress=False)
    for step, allowed in enumerate(lines.values()):
        drawn = run.task.decode(arithjax.load(run.path).batch(step))[0]
        assert {x.problem[0] for x in drawn} <= set(allowed)
    tested = data_for(run.config).tested([np.zeros(320, bool)])
    assert sorted(collections.Counter(tested.part[0, : tested.count[0]]).values()) == [20, 32]


def test_no_part_trains_on_a_test_problem_in_another_spelling():
    parts = {name: Addition(digits=n, max_carries=None) for name, n in (("short", 1), ("long", 2))}
    checked = resolve(config(mixture(parts), {"data.size": 9000}))
    split, task = data_for(checked).split, checked.task
    trained = {x.problem for x in task.decode(split.fixed_sets([0]))[0]}
    assert not trained & {x.problem for x in task.decode(split.held_out)}
    every = [(a, b) for a in range(10) for b in range(10)]
    tokens = task.encode(task.parse_all([f"long: {a}+{b}" for a, b in every]))
    assert split.trained_on(tokens, [0])[0].tolist() == [x in trained for x in every]


def test_a_graft_into_a_mixture_checks_the_digit_order(three, tmp_path):
    task = mixture({"plus": Addition(digits=2, digit_order="lsd_first"), "copy": Copy()})
    with pytest.raises(ArithjaxError, match="digit_order is msd_first there and lsd_first here"):
        arithjax.train(config(task, {"init": {"run": three.path, "copy": "*"}}), tmp_path)


@pytest.mark.long
def test_a_mixture_with_a_scratchpad_obeys_the_laws():
    task = mixture({"plus": Addition(digits=2, use_scratchpad=True), "copy": Copy()})
    laws = "order,padding,null_edit,no_leak,round_trip,freshness"
    assert set(arithjax.check_laws(task, laws=laws, cases="single_stack_ar").outcome) == {"holds"}
