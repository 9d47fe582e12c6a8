"""Scratchpads are trained on and decoded, and only the answer is graded."""

import jax
import numpy as np
import pytest
from helpers import draw, planted, trainer

import arithjax
from arithjax import ArithjaxError
from arithjax.tasks import Addition, Multiplication, Parity
from arithjax.toolkit import select


class Counting(arithjax.SequenceTask):
    name = "counting"

    def vocabulary(self):
        return ["a", "b", "even", "odd"]

    def sample(self, rng):
        return rng.choice(["a", "b"], rng.integers(2, 10))

    def scratchpad(self, prompt):
        return [x for x in prompt if x == "a"]

    def answer(self, prompt):
        return ["even", "odd"][prompt.count("a") % 2]


class Halving(arithjax.Task):
    name = "halving"
    zero_padded = True

    def operands(self):
        return [range(1, 1000)]

    def answer(self, n):
        return n.bit_length()

    def scratchpad(self, n):
        return " then ".join(str(n >> shift) for shift in range(1, n.bit_length()))


def spelled(task, tokens):
    return " ".join(task.token_spec.vocabulary.names[x] for x in tokens).split(" <pad>")[0]


@pytest.mark.parametrize(
    ("task", "problem", "text"),
    [
        (Addition(digits=2, use_scratchpad=True), (57, 68), "5 1 2 1 0 1 2 5"),
        (Multiplication(use_scratchpad=True), (57, 68), "6 5 4 + 2 4 3 = 3 8 7 6 <eos>"),
        (Halving(), (24,), "1 2 then 6 then 3 then 1 <answer> 0 5 <eos>"),
        (Halving(base=4, digit_order="lsd_first"), (12,), "2 1 then 3 then 1 <answer> 0 1 <eos>"),
        (Halving(use_scratchpad=False), (24,), "0 5"),
        (Counting(), ("a", "b", "a"), "a a <answer> even <eos>"),
        (Counting(), ("b", "b"), "<answer> even <eos>"),
    ],
)
def test_spelling(task, problem, text):
    tokens = task.encode([problem])
    assert spelled(task, tokens.answer[0]) == text
    assert task.decode(tokens) == [problem]
    assert task.read_answers(tokens, tokens.answer).tolist() == [task.answer_text(problem)]


def test_it_is_on_where_a_user_defines_one_and_off_in_arithmetic():
    class Inherited(Addition):
        name = "inherited"

    class Own(Addition):
        name = "own"

        def scratchpad(self, a, b):
            return [a]

    class Off(Counting):
        name = "off"
        use_scratchpad = False

    class Notes:
        def scratchpad(self, a, b):
            return [b]

    class MixedIn(Notes, Addition):
        name = "mixed_in"

    tasks = Addition, Multiplication, Inherited, Off, Own, MixedIn, Counting, Parity
    assert [task().use_scratchpad for task in tasks] == [False] * 4 + [True] * 4


def test_the_device_draws_additions_scratchpad():
    one = trainer("c2_resampled:ar,tiny", {"task.use_scratchpad": True, "task.max_carries": None})
    task, problems = one.config.task, jax.device_get(draw(one, 300))
    for (a, b), tokens in zip(task.decode(problems), problems.answer.tolist(), strict=True):
        assert tokens[:12:2] == [(a + b) // 10**i % 10 for i in range(6)]
        assert tokens[1:12:2] == [a % 10**i + b % 10**i >= 10**i for i in range(1, 7)]
        assert int("".join(map(str, tokens[12:]))) == a + b


def test_a_decoded_answer_is_read_after_its_own_scratchpad():
    task = Counting()
    spec, true = task.token_spec, task.encode([("a", "b", "a")])
    texts = {
        "<answer> even <eos>": "even",
        "a a a a a a a a a <answer> even <eos>": "even",
        "a a <answer> odd <eos>": "odd",
        "a a even <eos>": "?",
        "a <answer> <answer> even <eos>": "?",
        "a a a a a a a a a a <answer> even": "?",
    }
    rows = [[*x.split(), *["<pad>"] * 12][:12] for x in texts]
    decoded = np.array([[spec.vocabulary[x] for x in row] for row in rows])
    assert task.read_answers(true, decoded).tolist() == list(texts.values())
    for answers in decoded, jax.numpy.asarray(decoded):
        right = spec.is_right(answers, true.answer.repeat(6, axis=0))
        assert right.tolist() == [x == "even" for x in texts.values()]


@pytest.mark.parametrize("objective", ["ar", "mdm", "teacherless"])
def test_the_log_and_accuracy_grade_only_the_answer(objective, tmp_path):
    settings = {"task": {"bits": 12, "secret_bits": 4}, "eval.size": 200}
    run = planted("parity:scratchpad,tiny", tmp_path, settings | {"objective.name": objective})
    true, decoded = run.held_out.answer, run.decode(run.held_out).answer
    right = (decoded[..., 3] == true[:, 3]).mean(axis=1)
    assert (right > (decoded == true).all(axis=2).mean(axis=1)).all()
    assert select(run.metrics, "test_accuracy").value.tolist() == right.tolist()
    np.testing.assert_array_equal(run.predict(run.held_out), decoded[..., 3].astype(str))

    table = arithjax.analyze(run, "accuracy", decoders=run.decoders[0])
    assert select(table, "exact_match_overall").value.tolist() == right.tolist()
    so_far = (decoded == true).cumprod(axis=2).mean(axis=1)[:, :3]
    np.testing.assert_allclose(select(table, "scratchpad_exact_match").value, so_far[:, -1])
    first = select(table, "scratchpad_first_error").sort_values(["seed", "scratchpad_slot"])
    np.testing.assert_allclose(first.value, -np.diff(so_far, prepend=1).ravel(), atol=1e-12)


@pytest.mark.parametrize("mixed", [False, True])
def test_an_empty_scratchpad_is_scored_and_a_part_with_none_is_not(mixed, tmp_path):
    class Both(arithjax.Mixture):
        name = "counting_and_plus"

        def parts(self):
            return {"counting": Counting(), "plus": Addition(digits=2)}

    settings = {"data": {"size": 64, "held_out": 50}}
    config = arithjax.preset("custom:ar,tiny", settings, task=Both if mixed else Counting)
    run = planted(config, tmp_path)
    params = run.params()
    # It ends every scratchpad at once, which is right only where there is no "a".
    params["unembed"]["bias"][:, run.task.token_spec.vocabulary["<answer>"]] = 1000
    problems = ["b b", "a b", "a a b", "b a", *["12+34", "56+21"] * mixed]
    table = arithjax.analyze(run.with_params(params), "accuracy", problems=problems)
    assert select(table, "scratchpad_exact_match").value.tolist() == [1 / 4] * 2
    assert select(table, "scratchpad_token_accuracy").value.tolist() == [4 / 8] * 2


def test_places_and_roles_count_from_the_end_of_the_scratchpad(tmp_path):
    config = arithjax.preset("custom:ar,tiny", {"data.held_out": 50}, task=Halving)
    run = planted(config, tmp_path)
    for place, tokens in ({"digit": 1}, "25"), ({"slot": 0}, "00"):
        following = run.tokens([3, 24])[[0, 1], run.position([3, 24], **place) + 1]
        assert following.tolist() == list(map(int, tokens))
    assert run.roles([2, 4]).labels[4:] == [
        "<eoi>",
        "t0",
        "t1",
        "t2",
        "<answer>",
        "0",
        "c1",
        "<eos>",
    ]
    with pytest.raises(ArithjaxError, match=r"needs halving to define position_ids"):
        planted(arithjax.config.make_config(config, {"model.positions": "abacus"}), tmp_path / "b")


def test_an_edited_scratchpad_is_noticed_and_a_new_one_spares_old_runs(tmp_path):
    def define(**members):
        return type("Edited", (Halving,), {"name": "edited", "__module__": __name__} | members)

    for name, task in ("off", define(use_scratchpad=False)), ("on", define()):
        planted(arithjax.preset("custom:ar,tiny", task=task), tmp_path / name)
    define(scratchpad=lambda _, n: [n])
    assert not arithjax.load(tmp_path / "off").task.use_scratchpad
    with pytest.raises(ArithjaxError, match="now gives other problems or answers"):
        arithjax.load(tmp_path / "on")
