"""Problem files as people save them, and runs that train and are tested on them."""

import json
import shutil

import numpy as np
import pytest
from helpers import assert_same, cli, contents, train, trainer

import arithjax
from arithjax import ArithjaxError
from arithjax.tasks import Addition, Collatz, files
from arithjax.toolkit.plots import select

BIG = 2**70 + 1
TASK, CLEAN = Addition(digits=22), [(12, 34), (0, 5), (BIG, 1)]


def read(tmp_path, name, text, task=TASK, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return task.read_file(arithjax.read_problems(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"12+34=46\n0+5\n{BIG}+1={BIG + 1}"),
        ("a.txt", f"# sums\r\n\r\n$012+034=0046$\r\n 0 + 5 = \r\n{BIG}+1\r\n"),
        ("a.txt", f"A\tB\r12\t34\r0\t5\r{BIG}\t1\r"),
        ("a.txt", f"# format: problem, answer\n12+34=46  # no carry, a, b\n0+5#x\n{BIG}+1"),
        ("a.csv", f"# a,b,answer\n12,34,46\n# 7,7,14\n0,5,5 # easy, short\n{BIG},1,\n"),
        ("a.csv", f"# columns: a, b\na,b,tags\n12,34,x;y\n0,5,x;y;z\n{BIG},1,;\n"),
        ("a.csv", f"#,a,b\n# 1,12,34\n# these, too, are easy\n#2,0,5\n3,{BIG},1\n"),
        ("a.csv", f"a,op,b,sign\n12,+,34,-\n0,plus,5,+\n{BIG},'+,1,-\n"),
        ("a.csv", f"a,b,answer\n12,34,46\n0,5,\n{BIG},1,{BIG + 1}\n"),
        ("a.CSV", f'Sums;2026\n\n;B ;note; A\n0;34,0;"x;y";12.0\n;;;\n1;\'5;;0\n2;="1";é;{BIG}\n'),
        ("a.csv", f'"a", "b"\n"12", "34"\na,b\n0,5\n{BIG},1,\n'),
        ("a.tsv", f"answer\tb\ta\n46\t34\t12\n5\t5\t0\n\t1\t{BIG}\n"),
        (
            "a.jsonl",
            f'{{"a": 12.0, "B": "34", "x": []}}\n\n{{"b": 5, "a": 0}}\n{{"a": {BIG}, "b": 1}}',
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, text, encoding):
    assert read(tmp_path, name, text, encoding=encoding) == CLEAN
    assert len(arithjax.read_problems(tmp_path / name)) == 3


def test_columns_may_have_the_names_of_the_tasks_arguments(tmp_path):
    assert read(tmp_path, "a.csv", "Inputs\nid,N\n1,27\n", Collatz()) == [(27,)]
    assert read(tmp_path, "a.txt", "27=82\n4\n", Collatz()) == [(27,), (4,)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "a,b\n1,2\n\n1.2E+15,2", r"line 4: '1\.2E\+15' may have lost digits"),
        ("a.jsonl", '{"a": 1e15, "b": 1}', "line 1: '1e15' may have lost digits"),
        ("a.csv", f"a,b\n{BIG}.0,2", "line 2: .* was a float"),
        ("a.csv", "a;b\n1.000;2", "line 2: .* thousands separator"),
        ("a.csv", "a,b\n1,000,2", "line 2: there are 3 cells"),
        ("a.csv", "a,b\n#DIV/0!,2\n3,4", "line 2: '#DIV/0!' is not a whole number"),
        ("a.txt", "1+2\n#N/A", "line 2: .*#N/A"),
        ("a.csv", "a,b\n1.5,2", "line 2: .* not a whole number"),
        ("a.csv", "a,b\n1,2\n3,", "line 3: b is missing"),
        ("a.csv", "a,b\n-1,2", "line 2: a = -1 is out of range"),
        ("a.csv", f"a,b\n1,{10**22}", r"line 2: b = .* larger task\.digits"),
        ("a.csv", "a,b,A\n1,2,3", "more than one column named a"),
        ("a.csv", "x,y\n1,2", "needs the columns a, b"),
        ("a.csv", "1,2\n3,4", "no header"),
        ("a.csv", "a,b\n", "no problems"),
        ("a.txt", "1+1=2\n1+2=4", r"line 2: The answer is 3, not 4\.$"),
        ("a.txt", "$0+10=01$", "line 1: .* looks reversed"),
        ("a.txt", "21+43=64\n51+72=24", r"line 2: .* Every number looks reversed"),
        ("a.csv", "a,op,b\n12,+,3\n12,-,3", r"line 3: addition has '\+', not '-'"),
        ("a.csv", "a,,b\n12,*,3", r"line 2: addition has '\+', not '\*'"),
        ("a.jsonl", '{"a": 1, "b": 2, "operation": "mul"}', "line 1: .* not 'mul'"),
        ("a.txt", "1+2\n5*3", r"line 2: addition has '\+', not '\*'"),
        ("a.txt", "1+2\n1+2+3", "line 2: addition takes 2"),
        ("a.txt", "1+2+3", "line 1: addition takes 2"),
        ("a.txt", "1+2\n-1+2", "line 2: cannot read"),
        ("a.json", '[{"a": 1, "b": 2}]', "line 1: expected one object a line"),
        ("a.xlsx", "PK\3\4\0\0\0", "not text"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named_with_its_line(tmp_path, name, text, message):
    with pytest.raises(ArithjaxError, match=message):
        read(tmp_path, name, text)


@pytest.mark.parametrize("text", ["1011+110", "10+11=101"])
def test_numerals_of_the_tasks_base_are_named_as_the_cause(tmp_path, text):
    task = Addition(base=2, digits=4)
    for call in lambda: read(tmp_path, "a.txt", text, task), lambda: task.parse(text):
        with pytest.raises(ArithjaxError, match="numerals of base 2"):
            call()


def test_a_set_with_too_many_problems_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "a.txt").write_text("# 1\n" * 300 + "1+2\n" * 100)
    assert len(files.read_set(tmp_path / "a.txt", 100)) == 100
    for text in "1+2\n" * 101, "1+2\n" * 200 + "no problem":
        (tmp_path / "a.txt").write_text(text)
        with pytest.raises(ArithjaxError, match="more than the 100 problems"):
            files.read_set(tmp_path / "a.txt", 100)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ArithjaxError, match="over the limit of 500 MB"):
        arithjax.read_problems(tmp_path / "a.txt")


@pytest.mark.parametrize("ending", ["txt", "csv", "tsv", "jsonl"])
def test_a_runs_sets_are_written_and_read_back(ar, collatz, capsys, tmp_path, ending):
    for run, which, expected in (
        (ar, "train", ar.training_set.take(1)),
        (collatz, "test", collatz.held_out),
    ):
        path = tmp_path / f"{which}.{ending}"
        flags = "--workdir", run.path, "--output", path, "--set", which
        assert cli(capsys, "problems", *flags, "--seed=1")[0] == 0
        assert run.task.read_file(arithjax.read_problems(path)) == run.task.decode(expected)
    assert "holds something else" in cli(capsys, "problems", *flags[:-1], "train")[2]


def test_predict_and_analyses_take_a_file(ar, capsys, tmp_path):
    pairs = [(a, 37 * a) for a in range(1, 61)]
    (path := tmp_path / "own.txt").write_text("".join(f"{a}+{b}={a + b}\n" for a, b in pairs))
    answers = ar.predict(pairs)
    assert_same(ar.predict(arithjax.read_problems(path)), answers)
    assert_same(ar.predict("$1+37=38$"), answers[:, :1])
    output = cli(capsys, "predict", "--workdir", ar.path, "--problems", path)[1]
    assert output.splitlines()[2].split() == ["2+74", "76", *answers[:, 1]]

    right = ar.decode(pairs).answer == ar.task.encode(pairs).answer
    table = arithjax.analyze(ar, "accuracy", problems=path)
    assert select(table, "digit_accuracy").value.tolist() == right.mean(axis=(1, 2)).tolist()
    assert set(select(arithjax.analyze(ar, "failures", problems=path), "cases").value) == {60}
    assert not arithjax.analyze(ar, "geometry", problems=path).equals(
        arithjax.analyze(ar, "geometry")
    )
    with pytest.raises(ArithjaxError, match="Unknown option of thresholds 'problems'"):
        arithjax.analyze(ar, "thresholds", problems=path)


@pytest.fixture
def sums(tmp_path):
    """70 training lines with 6 repeats; and 20 test problems, of which 4 are trained on."""
    numbers = {"train": [*range(64), *range(6)], "test": range(60, 80)}
    for name, listed in numbers.items():
        (tmp_path / f"{name}.txt").write_text("".join(f"{n}+1={n + 1}\n" for n in listed))
    own = {f"data.{name}_file": tmp_path / f"{name}.txt" for name in numbers}
    return own | {"task.digits": 2, "train.steps": 20, "optimizer.learning_rate": 0.03}


def test_a_run_counts_overlap_keeps_its_problems_and_goes_on_without_the_files(
    sums, tmp_path, capsys
):
    straight = arithjax.train(arithjax.preset("c2:ar,tiny", sums), tmp_path / "straight")
    notes = capsys.readouterr().err
    assert "70 problems, of which 6 are repeats" in notes
    assert "4 of 20 test problems are also trained on" in notes
    assert sorted(straight.task.decode(straight.training_set)[1])[:3] == [(0, 1), (0, 1), (1, 1)]

    table = arithjax.analyze(straight, "accuracy")
    unseen = straight.predict([(n, 1) for n in range(64, 80)]) == np.arange(65, 81).astype(str)
    assert select(table, "trained_on").value.tolist() == [4, 4]
    assert select(table, "exact_match_unseen").value.tolist() == unseen.mean(axis=1).tolist()

    cut = train("c2:ar,tiny", tmp_path / "cut", sums | {"train.steps": 7}).path
    before = contents(cut)
    (tmp_path / "test.txt").write_text("".join(f"{n}+2\n" for n in range(20)))
    with pytest.raises(ArithjaxError, match=r"data\.test_file gives other problems"):
        train("c2:ar,tiny", cut, sums)
    assert contents(cut) == before
    for name in "train", "test":
        (tmp_path / f"{name}.txt").unlink()
    resumed = train("c2:ar,tiny", shutil.move(cut, tmp_path / "moved"), sums)
    assert_same((resumed.params(), resumed.held_out), (straight.params(), straight.held_out))
    assert json.loads((resumed.path / "run.json").read_text())["format"] == 3

    copy = resumed.path / "problems/test.csv"
    copy.write_text(copy.read_text().replace("60,1,61", "60,2,62"))
    with pytest.raises(ArithjaxError, match=r"test\.csv has been edited"):
        arithjax.load(resumed.path)


def test_a_size_takes_each_seeds_own_share_of_a_file(sums, tmp_path):
    sets = trainer("c2:ar,tiny", sums | {"data.size": 64}).data.split.fixed_sets((0, 1))
    first, second = map(set, Addition(digits=2).decode(sets))
    assert first != second
    assert first | second <= {(n, 1) for n in range(64)}
    with pytest.raises(ArithjaxError, match=r"data\.size is 71, and .* has 70"):
        train("c2:ar,tiny", tmp_path / "run", sums | {"data.size": 71})


def test_without_a_test_file_a_pools_other_problems_test(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "".join(f"{a},{a}\n" for a in range(17)))
    one = trainer("grokking:tiny", {"data.train_file": tmp_path / "a.csv"})
    tested = one.config.task.decode(one.data.held_out)
    assert sorted(tested) == [(a, b) for a in range(17) for b in range(17) if a != b]
