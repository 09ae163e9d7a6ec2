"""Jobs that are killed, interrupted or run out of disk."""

import errno
import logging
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toys import same_weights, tiny, weights

from arfnet_zoo import ZooError, adapt, load, resumable, save, train
from arfnet_zoo.engine import loop
from arfnet_zoo.system import outputs

# Runs a command, and dies by SIGKILL at the given call of the given function.
KILLED = """
import importlib, itertools, os, signal, sys
from arfnet_zoo.cli import main
module, name, fatal = importlib.import_module(sys.argv[1]), sys.argv[2], int(sys.argv[3])
original, calls = getattr(module, name), itertools.count(1)
def dying(*arguments, **options):
    result = original(*arguments, **options)
    return os.kill(os.getpid(), signal.SIGKILL) if next(calls) == fatal else result
setattr(module, name, dying)
main(sys.argv[4:])
"""


def kill(*arguments):
    command = [sys.executable, "-c", KILLED, *map(str, arguments)]
    done = subprocess.run(command, check=False)
    assert done.returncode == -signal.SIGKILL


@pytest.fixture
def steps(monkeypatch, caplog):
    """Counts training steps, and presses Ctrl-C when the count reaches `steps.stop`."""
    caplog.set_level(logging.INFO, "arfnet_zoo")
    update = loop._update

    def counted(*arguments):
        counted.count += 1
        if counted.count == counted.stop:
            raise KeyboardInterrupt
        update(*arguments)

    counted.count, counted.stop = 0, None
    monkeypatch.setattr(loop, "_update", counted)
    return counted


def test_a_killed_command_ends_as_an_uninterrupted_one(run, saved, target_folder, steps):
    command = "adapt", saved, target_folder, "--method", "arfnet", "--epochs", 3, "--no-report"
    kill("arfnet_zoo.engine.loop", "_update", 5, *command, "-o", "resumed")
    assert Path(".resumed.resume").stat().st_mode & 0o777 == 0o700
    run(*command, "-o", "resumed")
    assert steps.count == 2
    run(*command, "-o", "whole")
    assert same_weights(load("resumed"), load("whole"))
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("job", "options", "stop", "left"),
    [
        (adapt, {"method": "shot", "optimizer": "sgd", "freeze": 0}, 4, 3),
        (adapt, {"method": "cin", "freeze": 3}, 5, 3),
        (adapt, {"method": "auto", "guides": (), "enough_fit": 2}, 6, 3),
        (train, {"freeze": 0}, 4, 3),
        (train, {"examiner": True}, 9, 2),
    ],
)
def test_every_job_resumes(
    trained, target_folder, tmp_path, monkeypatch, steps, job, options, stop, left
):
    def result():
        model = trained()
        model.drop_rate = 0.1
        with resumable(tmp_path / "out"):
            job(model, target_folder, epochs=2, batch_size=24, **options)
        return weights(model) | (getattr(model, "examiner", None) or {})

    steps.stop = stop
    with pytest.raises(KeyboardInterrupt):
        result()
    resumed = result()
    assert steps.count == stop + left
    assert same_weights(resumed, result())


@pytest.mark.parametrize("change", ["settings", "images", "model"])
def test_a_changed_job_starts_afresh(model, target_folder, tmp_path, steps, caplog, change):
    paths, options = sorted(target_folder.glob("*/*")), {"method": "shot", "epochs": 2}
    steps.stop = 3
    with pytest.raises(KeyboardInterrupt), resumable(tmp_path / "out"):
        adapt(model, paths, **options)
    model.fc.bias.data[0] += change == "model"
    with resumable(tmp_path / "out"):
        adapt(model, paths[change == "images" :], seed=int(change == "settings"), **options)
    assert steps.count == 3 + 4
    assert "starts afresh" in caplog.text


def test_two_jobs_cannot_share_an_output(tmp_path):
    with resumable(tmp_path / "out"):
        with pytest.raises(ZooError, match="Another job"), resumable(tmp_path / "out"):
            pass
        assert (tmp_path / ".out.resume").is_dir()


@pytest.mark.parametrize(
    ("moment", "classes"),
    [
        (("arfnet_zoo.hub.saving", "write_tensors"), 5),
        (("arfnet_zoo.system.drafts", "_swap_folders"), 3),
    ],
)
def test_a_kill_while_saving_leaves_a_whole_model(run, saved, source_folder, moment, classes):
    save(tiny(num_classes=5), "out")
    command = (
        "train",
        saved,
        source_folder,
        "-o",
        "out",
        "--epochs",
        0,
        "--overwrite",
        "--guides",
        "none",
    )
    kill(*moment, 1, *command)
    assert load("out").num_classes == classes
    assert list(Path().glob(".arfnet-zoo-*"))
    run(*command)
    assert not list(Path().glob(".*"))


def test_a_full_disk_harms_no_model(model, saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(outputs.os, "fsync", full)
    with pytest.raises(ZooError, match="is full"):
        save(tiny(num_classes=5), saved, overwrite=True)
    assert torch.equal(load(saved).fc.weight, model.fc.weight)
    assert list(saved.parent.iterdir()) == [saved]
