"""The shipped tasks on tokens, as the device draws them, against plain Python."""

import collections
import functools

import jax
import numpy as np
import pytest
from helpers import draw, trainer

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.tasks import GroupWords, Parity, PathStar, Sorting


def drawn(task, count=200):
    """Rows of (prompt, answer) and any scratchpad, as text."""
    names = np.array(list(map(str, task.vocabulary())))
    parts = backend.jit(lambda: jax.vmap(task.draw)(jax.random.split(jax.random.key(1), count)))()
    return list(zip(*(names[np.asarray(part)].tolist() for part in parts), strict=True))


def test_parity():
    task = Parity()
    assert len(set(task.secret)) == 10
    for prompt, answer, scratchpad in drawn(task):
        bits = [int(prompt[index]) for index in task.secret]
        assert [*scratchpad, *answer] == [str(sum(bits[: n + 1]) % 2) for n in range(10)]


@pytest.mark.parametrize(("group", "order"), [("S3", 6), ("S5", 120), ("A5", 60), ("Z12", 12)])
def test_group_words(group, order):
    def matrix(name):
        images = np.roll(range(12), -int(name)) if group == "Z12" else list(map(int, name))
        return np.eye(len(images), dtype=int)[images]

    task = GroupWords(group=group, length=7)
    assert len(set(task.vocabulary())) == order
    for prompt, answer, scratchpad in drawn(task, 50):
        for length, state in enumerate([*scratchpad, *answer], 1):
            product = functools.reduce(np.matmul, map(matrix, prompt[:length]))
            assert (product == matrix(state)).all()
        assert task.features(tuple(prompt))["odd"] == (np.linalg.det(product) < 0)
        assert group != "A5" or np.linalg.det(product) > 0


def test_sorting_is_by_value():
    for prompt, answer in drawn(Sorting(values=30)):
        assert list(map(int, answer)) == sorted(map(int, prompt))


def test_path_star_gives_nothing_away_by_the_order_of_its_edges():
    task, places = PathStar(arms=3, length=4, labels=12), collections.Counter()
    for (*ends, start, goal), path in drawn(task, 1800):
        edges = list(zip(ends[::2], ends[1::2], strict=True))
        parent, back = {end: source for source, end in edges}, [goal]
        while back[-1] != start:
            back.append(parent[back[-1]])
        assert (back[::-1], len(path), len(parent)) == (path, 4, 9)
        assert list(parent.values()).count(start) == 3
        places[edges.index((start, path[1]))] += 1
    assert all(150 < places[index] < 250 for index in range(9))


@pytest.mark.parametrize("spec", ["group_words:scratchpad", "path_star:mdm"])
def test_training_draws_on_the_device_and_never_a_test_problem(spec):
    one = trainer(f"{spec},tiny", {"task.length": 8} if "group" in spec else {})
    task, problems = one.config.task, jax.device_get(draw(one, 4000))
    assert "callback" not in str(
        jax.make_jaxpr(lambda x: one.data.source.draw(x, 8))(jax.random.key(0))
    )
    decoded = task.decode(problems)
    np.testing.assert_array_equal(task.encode(decoded).answer, problems.answer)
    assert not set(decoded) & set(task.decode(one.data.held_out))
    assert len(set(decoded) - set(task.problem_pool())) > 3500


def test_a_subclass_that_changes_only_the_answer_is_refused():
    class Descending(Sorting):
        name = "descending"

        def answer(self, prompt):
            return super().answer(prompt)[::-1]

    class Sampled(Descending):
        name = "sampled"

        def sample(self, rng):
            return rng.integers(0, 3, 2)

    with pytest.raises(ArithjaxError, match=r"descending\.answer\(\) gives .* and draw\(\) gives"):
        Descending().problem_pool()
    assert len(Sampled().problem_pool()) == 9


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("group_words", {"task.group": "S9"}, "S2 to S5"),
        ("path_star", {"task.arms": 3}, "labels must be at least 10"),
        ("path_star", {"task": {"arms": 30, "length": 30, "labels": 999}}, "over 1,024"),
        ("parity", {"task.bits": 4}, "at most task.bits"),
        ("sorting", {"task.use_scratchpad": True}, r"needs sorting to define scratchpad\(\)"),
        ("parity", {"task.bits": 4, "task.secret_bits": 2}, "only 16 distinct problems"),
    ],
)
def test_refusals(spec, overrides, message, tmp_path):
    with pytest.raises(ArithjaxError, match=message):
        arithjax.train(arithjax.preset(f"{spec}:tiny", overrides), tmp_path)
