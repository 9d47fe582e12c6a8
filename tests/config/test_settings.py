import pytest
from helpers import cli, trainer

import arithjax
from arithjax.config import resolve
from arithjax.config.naming import default_workdir
from arithjax.config.presets import summaries
from arithjax.training.capacity import size_in_bytes
from arithjax.training.writer import checkpoint_steps


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--config=c2:mdn", ["'mdn'", "Did you mean 'mdm'", "quick"]),
        ("--config=c2:ar,mdm", ["one variant"]),
        ("--config=c3", ["preset", "c2_resampled"]),
        ("--config=elsewhere/c2.py", ["no config file"]),
        ("--config.optimizer.learning_rat=1", ["Did you mean 'optimizer.learning_rate'"]),
        ("--config.task.digit=3", ["Did you mean 'task.digits'"]),
        ("--config.seeds.first=3", ["seeds"]),
        ("--config.model=3", ["model is a group"]),
        ("--config.task=3", ["task.name"]),
        ("--config.model.n_heads=3", ["model.n_heads (3) must divide"]),
        ("--config.train.batch_size=999", ["train.batch_size", "data.size"]),
        ("--config.train.epochs=0", ["train.epochs", "between 1 and"]),
        ("--config.train.epochs=2.5", ["train.epochs", "whole number"]),
        ("--config.optimizer.learning_rate=nan", ["learning_rate", "finite"]),
        ("--config.optimizer.weight_decay=-1", ["weight_decay", "between"]),
        ("--config.task.base=1", ["task.base", "between 2 and"]),
        ("--config.task.digits=65", ["task.digits", "between 1 and 64"]),
        ("--config.task.digits=1", ["data.size", "distinct"]),
        ("--config.seeds=1,1", ["seeds", "twice"]),
        ("--config.seeds=-1", ["seeds", "between"]),
        ("--config.seeds=0-20000", ["seeds", "10,000"]),
        ("--config.data.distribution=short_carry", ["data.distribution", "uniform"]),
        ("--config.model.max_length=8", ["model.max_length", "25"]),
        ("--config.init.freeze=embd", ["init.freeze", "Did you mean 'embed'"]),
        ("--config.init.freeze=*", ["init.freeze"]),
        ("--config=retrain:tiny", ["init.run"]),
        ("--config=collatz:tiny --config.objective.name=mdm", ["single_stack"]),
        ("--config=collatz:tiny --config.data.size=9900", ["data.size", "distinct"]),
        ("--config=collatz:tiny --config.task.max_n=100", ["data.held_out"]),
        ("--config.seeds", ["needs a value"]),
        ("--memory-gb=0.0001", ["memory_gb"]),
        ("--wordir=x", ["Did you mean '--workdir'"]),
    ],
)
def test_a_bad_config_gets_one_line_and_writes_nothing(capsys, tmp_path, flags, named):
    workdir = f"--workdir={tmp_path / 'run'}"
    config = [] if "--config=" in flags else ["--config=c2:tiny"]
    status, _, error = cli(capsys, "train", workdir, *config, *flags.split())
    assert status == 2
    assert error.count("\n") == 1
    assert all(text in error for text in named), error
    assert not list(tmp_path.iterdir())


def test_sloppy_input_resolves_like_the_clean_form():
    clean = arithjax.preset("c2:mdm,quick", {"seeds": (7, 8, 9), "train.epochs": 5000})
    for seeds in "7, 8, 9", "(7,8,9,)", "7-9", [7.0, 8, 9], range(7, 10):
        sloppy = arithjax.preset(
            " configs/c2.py: Quick , MDM", {"seeds": seeds, "train.epochs": "5e3"}
        )
        assert resolve(sloppy) == resolve(clean)
    assert resolve(arithjax.preset("c2", {"seeds": 7})).seeds == (7,)


@pytest.mark.parametrize("name", [name for name in summaries() if name != "custom"])
def test_every_preset_resolves_and_survives_a_round_trip(name):
    config = resolve(arithjax.preset(name, {"init.run": "parent"} if name == "retrain" else {}))
    assert resolve(config.to_dict()) == config


def test_parameter_counts_are_the_papers():
    def count(spec, overrides=None):
        return size_in_bytes(trainer(spec, overrides).network.shapes) // 4

    assert count("c2:mdm") == 542_224
    assert count("collatz") == pytest.approx(11.1e6, rel=0.01)
    assert count("collatz", {"model.decoder.n_layers": 4}) == pytest.approx(8.96e6, rel=0.01)
    assert count("collatz", {"model.decoder.n_layers": 1, "model.d_mlp": 1900}) == pytest.approx(
        8.96e6, rel=0.01
    )


def test_checkpoint_schedules():
    def steps(**schedule):
        return sorted(
            checkpoint_steps(
                resolve(arithjax.preset("c2", {"train.steps": 120, "checkpoint": schedule}))
            )
        )

    assert steps() == [0, 1, 2, 5, 10, 20, 50, 100, 120]
    assert steps(per_decade=0, every=50) == [0, 50, 100, 120]
    assert steps(per_decade=0, steps=(7, 500)) == [0, 7, 120]


def test_default_workdirs_tell_configs_apart_but_not_lengths():
    def name(overrides):
        return str(
            default_workdir(resolve(arithjax.preset("c2:mdm,quick", overrides)), "c2:MDM,quick")
        )

    assert name({}) == name({"train.epochs": 999}) == "runs/c2-mdm-quick"
    assert name({"seeds": "1,2", "task.base": 8}) == "runs/c2-mdm-quick-base=8,seeds=1+2"


def test_a_reference_in_a_config_file_follows_overrides(tmp_path):
    (tmp_path / "wide.py").write_text(
        "import arithjax\n"
        "def get_config():\n"
        "    config = arithjax.preset('c2')\n"
        "    config.model.d_mlp = 4 * config.model.get_ref('d_model')\n"
        "    return config\n"
    )
    assert resolve(arithjax.preset(tmp_path / "wide.py", {"model.d_model": "8"})).model.d_mlp == 32


@pytest.mark.parametrize(
    ("path", "value"),
    [("data.train_file", "train.txt"), ("train.steps", 7), ("data.train_fraction", 0.5)],
)
def test_a_field_means_the_same_however_it_is_set(path, value):
    small = {"task": {"digits": 2, "max_carries": None}}
    assigned, (group, name) = arithjax.preset("c2:tiny", small), path.split(".")
    setattr(assigned[group], name, value)
    assert resolve(assigned) == resolve(arithjax.preset("c2:tiny", small | {path: value}))


def test_a_new_setting_leaves_a_runs_default_directory_where_it_was():
    config = resolve(arithjax.preset("c2:mdm,quick"))
    assert default_workdir(config, "c2:mdm,quick").name == "c2-mdm-quick"
    assert default_workdir(config, None).name == "addition-mdm-fa9e9edf"
