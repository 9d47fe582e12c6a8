import errno
import json
import re
import shutil
import types

import pytest
from helpers import assert_same, contents, train, trainer

import arithjax
from arithjax import ArithjaxError
from arithjax.storage import snapshots
from arithjax.training.disk import disk_need


def largest_file(folder):
    return max(
        (path for path in (folder / "arrays").rglob("*") if path.is_file()),
        key=lambda p: p.stat().st_size,
    )


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:50]),
    "flipped": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("choose", [largest_file, lambda folder: folder / "manifest.json"])
def test_a_damaged_checkpoint_is_named_and_the_last_good_one_is_used(ar, ar_copy, damage, choose):
    DAMAGE[damage](path := choose(ar_copy / "checkpoints" / "20"))
    with pytest.raises(ArithjaxError, match=re.escape(str(path))):
        arithjax.load(ar_copy).params(20)
    with pytest.warns(UserWarning, match=f"{re.escape(str(path))}.*step 10"):
        assert_same(arithjax.load(ar_copy).params(), ar.params(10))


def test_training_again_repairs_the_final_checkpoint(ar, ar_copy):
    DAMAGE["truncated"](largest_file(ar_copy / "checkpoints" / "20"))
    run = train("c2:ar,tiny", ar_copy)
    assert_same(run.params(20), ar.params())
    assert run.metrics.equals(ar.metrics)


def test_a_full_disk_is_named_and_a_damaged_resume_state_falls_back(
    ar, tmp_path, monkeypatch, capsys
):
    save = snapshots._save

    def full_at_step_20(path, tree):
        if path.parent.name.startswith("20"):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, tree)

    with monkeypatch.context() as patch:
        patch.setattr(snapshots, "_save", full_at_step_20)
        with pytest.raises(ArithjaxError, match="resume/20: No space left"):
            train("c2:ar,tiny", tmp_path)
    DAMAGE["flipped"](largest_file(tmp_path / "resume" / "10"))
    run = train("c2:ar,tiny", tmp_path)
    assert "Training again from step 1." in capsys.readouterr().err
    assert_same(run.params(), ar.params())
    assert run.metrics.equals(ar.metrics)


def test_without_optimizer_state_a_run_opens_but_is_not_extended(ar_copy):
    shutil.rmtree(ar_copy / "resume")
    before = contents(ar_copy)
    assert train("c2:ar,tiny", ar_copy).steps[-1] == 20
    with pytest.raises(ArithjaxError, match="no optimizer state"):
        train("c2:ar,tiny", ar_copy, {"train.epochs": 6})
    assert contents(ar_copy) == before


def test_too_little_disk_is_refused_before_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=1000))
    with pytest.raises(ArithjaxError, match=r"needs about .* of disk"):
        train("c2:ar,tiny", tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_newer_format_and_damaged_text_files_are_refused(ar_copy):
    (ar_copy / "metrics.csv").write_text("seed,step,metric,value\n0,zero,loss,1\n")
    with pytest.raises(ArithjaxError, match=r"metrics\.csv is damaged at line 2"):
        len(arithjax.load(ar_copy).metrics)
    for text, message in (
        (json.dumps({"format": 99}), r"format 99.*Upgrade"),
        ('{"form', r"run\.json is damaged"),
    ):
        (ar_copy / "run.json").write_text(text)
        with pytest.raises(ArithjaxError, match=message):
            arithjax.load(ar_copy)


@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_missing_or_cut_log_is_no_result(ar_copy, kept):
    log = ar_copy / "metrics.csv"
    log.unlink() if kept is None else log.write_text(
        log.read_text()[: int(kept * log.stat().st_size)]
    )
    with pytest.raises(ArithjaxError, match=f"lacks step {10 if kept else 0}"):
        arithjax.analyze(ar_copy, "thresholds")
    with pytest.warns(UserWarning, match="missing or cut"):
        len(arithjax.load(ar_copy).metrics)


def test_an_earlier_checkpoint_never_answers_unannounced(ar_copy):
    run = arithjax.load(ar_copy)
    run.predict("1+1")
    shutil.rmtree(ar_copy / "checkpoints" / "20")
    for call in lambda: run.predict("1+1"), lambda: arithjax.analyze(run, "thresholds", step="all"):
        with pytest.warns(UserWarning, match=r"last step, 20.*at step 10"):
            call()


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ('"seeds": [\n      0', '"seeds": [\n      5', "seeds"),
        ("msd_first", "lsd_first", r"task\.digit_order"),
        ('"d_model": 16', '"d_model": 32', r"model\.d_model"),
        ('"held_out": 140', '"held_out": 700', r"data\.held_out"),
    ],
)
def test_an_edited_description_is_refused_by_field(ar_copy, old, new, field):
    (ar_copy / "run.json").write_text((ar_copy / "run.json").read_text().replace(old, new))
    with pytest.raises(ArithjaxError, match=f"has been edited.*: {field} is"):
        arithjax.load(ar_copy)


def test_weights_are_verified_once_and_again_when_their_files_change(ar_copy, monkeypatch):
    hashed, checksum = [], snapshots._checksum
    monkeypatch.setattr(snapshots, "_checksum", lambda path: hashed.append(path) or checksum(path))
    run = arithjax.load(ar_copy)
    for _ in range(3):
        run.predict("1+1")
    assert len(hashed) == len(set(hashed)) > 0
    DAMAGE["flipped"](largest_file(ar_copy / "checkpoints" / "20"))
    with pytest.raises(ArithjaxError, match="damaged"):
        run.predict("1+1", step=20)


def test_the_disk_estimate_covers_a_small_run(ar):
    def size(folder):
        """In blocks of 4 KiB, whatever this file system's are."""
        lengths = (path.stat().st_size if path.is_file() else 0 for path in folder.rglob("*"))
        return sum(max(-(-length // 4096), 1) * 4096 for length in lengths)

    # A finished run keeps one resume state, and one that trains up to three.
    most = size(ar.path) + 2 * size(ar.path / "resume")
    estimate = sum(disk_need(trainer("c2:ar,tiny"), ar.config, start=0))
    assert most < estimate < 3 * most
