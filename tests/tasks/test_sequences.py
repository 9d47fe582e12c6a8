"""Tasks on tokens, from their text to their analyses."""

import itertools

import numpy as np
import pytest
from helpers import ALL_BRIEFLY, assert_same, cli, planted

import arithjax
from arithjax import ArithjaxError, backend
from arithjax.config import make_config, resolve
from arithjax.toolkit import select
from arithjax.training.data import data_for


class Mirror(arithjax.SequenceTask):
    name = "mirror"

    shortest: int = 7
    longest: int = 7

    def vocabulary(self):
        return ["a", "=b", "07"]

    def sample(self, rng):
        return rng.choice(self.vocabulary(), rng.integers(self.shortest, self.longest + 1))

    def answer(self, prompt):
        return prompt[::-1]

    def features(self, prompt):
        return {"length": len(prompt), "ends_in_a": int(prompt[-1] == "a")}


def config(variant="ar", overrides=None, **task):
    return arithjax.preset(f"custom:{variant},tiny", overrides, task=Mirror(**task))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return arithjax.train(config(shortest=2), tmp_path_factory.mktemp("mirror"), progress=False)


def test_tokens_are_the_vocabularys_indices_then_the_marks():
    task = Mirror(shortest=1, longest=3)
    prompt, answer = task.encode([("07", "a"), ("a", "=b", "=b")])
    names = np.array(task.token_spec.vocabulary.names)
    assert names[prompt].tolist() == [["07", "a", "<pad>"], ["a", "=b", "=b"]]
    assert names[answer].tolist() == [["a", "07", "<eos>", "<pad>"], ["=b", "=b", "a", "<eos>"]]
    every = {x for n in (1, 2, 3) for x in itertools.product(task.vocabulary(), repeat=n)}
    assert set(task.problem_pool()) == every


def test_accuracy_counts_what_predict_gives(varied):
    forced = varied.encode("a a").answer[0]

    def steer(logits):
        at = np.arange(len(logits))[:, None] - varied.position("a a", slot=0)[0]
        wanted = forced[np.clip(at, 0, len(forced) - 1)] == np.arange(logits.shape[1])[None]
        return 100.0 * wanted + 0 * logits

    assert (
        varied.predict("a a", edits=arithjax.edits.Edit("logits", steer)).tolist() == [["a a"]] * 2
    )
    problems = varied.task.decode(varied.held_out)
    answers = varied.decode(problems).answer
    right = (answers == varied.held_out.answer).all(axis=2)
    np.testing.assert_array_equal(
        varied.predict(problems) == [" ".join(x[::-1]) for x in problems], right
    )
    table = arithjax.analyze(varied, "accuracy")
    assert select(table, "exact_match_overall").value.tolist() == right.mean(axis=1).tolist()
    own = varied.held_out.answer < 3
    tokens = [(x == varied.held_out.answer)[own].mean() for x in answers]
    assert select(table, "token_accuracy").value.tolist() == tokens


def test_no_test_problem_is_trained_on(varied, tmp_path):
    tested = set(varied.task.decode(varied.held_out))
    assert not any(tested & set(own) for own in varied.task.decode(varied.training_set))
    fresh = arithjax.train(
        config("ar", {"data.resample": "step"}, shortest=10, longest=12), tmp_path, progress=False
    )
    drawn = {x for step in range(8) for own in fresh.task.decode(fresh.batch(step)) for x in own}
    assert fresh.config.data.stream
    assert not drawn & set(fresh.task.decode(fresh.held_out))
    assert drawn - set(fresh.task.problem_pool())
    # Drawn an epoch ahead or a step at a time, a step has the same batch.
    singly = data_for(resolve(make_config(fresh.config, {"data.size": 9000})))
    assert_same(backend.jit(singly.batch_at)(1, None, 6), fresh.batch(6).take(1))
    assert not fresh.trained_on("a a").any()


def test_every_analysis_that_applies_runs_and_is_drawn(varied, capsys, tmp_path):
    status, output, _ = cli(
        capsys, *ALL_BRIEFLY, "--workdir", varied.path, "--output", tmp_path, "--slot=1"
    )
    assert status == 0, output
    written = {path.stem for path in tmp_path.glob("*.png")}
    assert {"accuracy", "attention", "attribution", "patching", "probes", "similarity"} <= written
    roles = varied.roles(["a 07", "=b =b a"]).labels
    assert roles == ["<bos>", "p0", "p1", "p2", "<eoi>", "s0", "s1", "s2", "<eos>"]


@pytest.mark.parametrize("ending", [".txt", ".csv", ".tsv", ".jsonl"])
def test_problems_come_back_from_a_file(varied, ending, capsys, tmp_path):
    path = tmp_path / f"test{ending}"
    assert cli(capsys, "problems", "--set=test", "--workdir", varied.path, "--output", path)[0] == 0
    np.testing.assert_array_equal(
        varied.encode(arithjax.read_problems(path)).prompt, varied.held_out.prompt
    )


def test_a_file_trains_and_its_graft_knows_it(varied, tmp_path):
    trained = varied.task.decode(varied.training_set)[0]
    (tmp_path / "test.txt").write_text("\n".join([" ".join(trained[0]), "a a a a a a a"]))
    settings = {"init": {"run": varied.path, "copy": "*"}, "data.test_file": tmp_path / "test.txt"}
    graft = arithjax.train(config("ar", settings, shortest=2), tmp_path / "run", progress=False)
    assert graft.trained_on([trained[0]])[0].tolist() == [True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.predict("a c"), "has the token 'c'"),
        (lambda run: run.predict("a " * 8), "has 8 tokens, and this model takes up to 7"),
        (lambda run: run.activations("a a", digit=1), "have no digits: give a slot"),
        (lambda run: run.position("a a", slot=5), "too short to have slot 5"),
        (lambda run: arithjax.analyze(run, "probes", slot=9), "slot must be between 0 and 7"),
    ],
)
def test_refusals(varied, call, message):
    with pytest.raises(ArithjaxError, match=message):
        call(varied)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"vocabulary": lambda _: ["a", "a b"]}, "hold no space"),
        ({"answer": lambda _, prompt: ["z"]}, r"answer\(\) has the token 'z'"),
        ({"sample": lambda *_: np.random.choice(["a", "07"], 30)}, "with the rng that it is given"),
    ],
)
def test_a_faulty_task_is_refused(members, message, tmp_path):
    faulty = type("Faulty", (Mirror,), {"name": "faulty", "__module__": __name__} | members)
    with pytest.raises(ArithjaxError, match=message):
        planted(arithjax.preset("custom:ar,tiny", task=faulty), tmp_path)


@pytest.mark.long
@pytest.mark.parametrize(
    "case",
    [
        "single_stack_ar",
        "single_stack_mdm",
        pytest.param("encoder_decoder_ar", marks=pytest.mark.matrix),
    ],
)
def test_it_obeys_the_laws(case):
    laws = "order,padding,null_edit" + (
        ",no_leak,round_trip,freshness" if "single_stack_ar" in case else ""
    )
    assert set(arithjax.check_laws(Mirror(shortest=2), laws=laws, cases=case).outcome) == {"holds"}
