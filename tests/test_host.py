"""The user's machine: the host program's state, its GPU, its quota and its console."""

import io
import os
import platform
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import timm
import torch
import torch.nn.functional as F
import typer.core
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from toys import compiled, python, same_weights, tiny

from arfnet_zoo import ZooError, adapt, cli, configure, load, predict, save, train
from arfnet_zoo.system import device, process, randomness
from arfnet_zoo.system.runtime import Runtime, seeded

ONES = torch.ones(2, 2, 8, 8)
DRAWS = {
    "rand": lambda: torch.rand(5),
    "randn_like": lambda: torch.randn_like(ONES),
    "randint": lambda: torch.randint(3, 99, (5,)),
    "randperm": lambda: torch.randperm(20),
    "multinomial": lambda: torch.ones(50).multinomial(5),
    "normal": lambda: torch.normal(ONES, 2),
    "svd_lowrank": lambda: torch.svd_lowrank(torch.eye(8), 3)[0],
    "dropout": lambda: F.dropout(ONES),
    "dropout2d": lambda: F.dropout2d(ONES.view(16, 16, 1, 1)),
    "fused dropout": lambda: torch.native_dropout(ONES, 0.3, True)[0],
    "drop path": lambda: timm.layers.drop_path(ONES.view(-1, 1), 0.5, True),
    "attention": lambda: F.scaled_dot_product_attention(ONES, ONES, ONES, dropout_p=0.5),
    "layer": lambda: torch.nn.Linear(3, 3).weight,
    "trunc_normal": lambda: torch.nn.init.trunc_normal_(torch.empty(9)),
    "kaiming_normal": lambda: torch.nn.init.kaiming_normal_(torch.empty(3, 3)),
    "loader": lambda: next(iter(DataLoader(range(20), 20, shuffle=True))),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_job_draws_what_the_seed_gives_but_not_from_the_host(name):
    torch.manual_seed(7)
    expected = DRAWS[name]()
    state = torch.get_rng_state()
    with seeded(7):
        torch.testing.assert_close(DRAWS[name](), expected)
        assert torch.equal(torch.get_rng_state(), state)


def test_a_kernel_without_a_generator_borrows_the_jobs():
    state = torch.get_rng_state()
    with seeded(7):
        expected = torch.rand(2), torch.rand(2)
    with seeded(7):
        with randomness._lent(torch.device("cpu")):
            first = torch.rand(2, generator=torch.default_generator)
        torch.testing.assert_close((first, torch.rand(2)), expected)
    assert torch.equal(torch.get_rng_state(), state)


def test_checkpointed_dropout_gets_the_right_gradient():
    x = torch.ones(100, requires_grad=True)
    with seeded(0):
        y = checkpoint(F.dropout, x, use_reentrant=False)
        y.sum().backward()
    assert torch.equal(x.grad, y)


def test_loading_and_saving_leave_the_hosts_numbers_alone(saved, tmp_path):
    drawn_beside(lambda: save(load(saved), tmp_path / "copy"))


def test_compiled_code_runs_in_a_job():
    drop_path = compiled(timm.layers.drop_path, fullgraph=True)
    with seeded(0):
        assert set(drop_path(ONES.view(-1, 1), 0.5, True).flatten().tolist()) == {0, 2}


def drawn_beside(job):
    """The job's result, having checked that a thread which draws meanwhile notices nothing."""
    torch.manual_seed(1)
    random.seed(1)
    own, own_python = torch.Generator().manual_seed(1), random.Random(1)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job)
        while True:
            done = future.done()
            assert torch.rand(()) == torch.rand((), generator=own)
            assert random.random() == own_python.random()
            if done:
                return future.result()
            threading.Event().wait(0.001)


@pytest.mark.parametrize("options", [{"method": "cin", "epochs": 1}, {"guides": ()}])
def test_a_job_in_a_thread_and_its_host_keep_their_own_numbers(
    source_folder, target_folder, tmp_path, options
):
    def job(model, name):
        train(model, source_folder, epochs=1, freeze=0)
        save(adapt(model, target_folder, **options), tmp_path / name)
        return model

    first, second = (tiny("resnet18", drop_rate=0.2, drop_path_rate=0.2) for _ in range(2))
    assert same_weights(drawn_beside(lambda: job(first, "first")), job(second, "second"))


FRESH = """
import os, sys, torch
from arfnet_zoo import load, predict
from arfnet_zoo.cli import main
def kept():
    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    before = resident()
    len(b"x" * 2**27)
    return resident() - before > 2**26
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ["ORT_DISABLE_TELEMETRY"])
sys.meta_path.insert(0, Watch())
for model in sys.argv[2:]:
    predict(load(model).train(), sys.argv[1])
print(kept())
sys.argv[1:] = ["--help"]
try:
    main()
finally:
    print(kept())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_telemetry_is_off_and_only_the_command_keeps_freed_memory(
    saved, exported, target_folder, tmp_path
):
    home = tmp_path / "home"
    home.mkdir()
    hidden = "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME"
    environment = {k: v for k, v in os.environ.items() if k not in hidden} | {"HOME": str(home)}
    lines = python("-c", FRESH, target_folder, saved, exported, env=environment).splitlines()
    assert (lines[0], lines[1], lines[-1]) == ("1", "False", "True")
    assert not list(home.rglob("*onnxruntime*"))


@pytest.mark.parametrize(
    ("membership", "files", "variable", "threads"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, "", [2]),
        ("0::/", {"cpu.max": "150000 100000"}, "64", []),
        ("0::/", {"cpu.max": "max 100000"}, "", []),
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, "", [1]),
        (
            "1:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "30", "cpu/cpu.cfs_period_us": "10"},
            "",
            [3],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, "", []),
    ],
)
def test_threads_follow_the_cpu_quota(tmp_path, monkeypatch, membership, files, variable, threads):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    chosen = []
    monkeypatch.setattr(process, "_GROUPS", tmp_path)
    monkeypatch.setattr(process, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(process, "_keep_freed_memory", lambda: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    process.tune_process()
    assert chosen == threads


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_driver_that_is_too_old_is_left_alone(model, source_folder, monkeypatch):
    monkeypatch.setenv("ARFNET_ZOO_DEVICE", "cpu")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", raising(RuntimeError("The driver is too old")))
    adapt(
        train(model, source_folder, epochs=1),
        source_folder,
        method="shot",
        keep_source=False,
        epochs=1,
    )
    assert model.adaptation.images == 72


def test_an_unsupported_card_is_not_chosen(monkeypatch, caplog):
    def ones(count, device):
        if device == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available")
        return torch.full([count], 1)

    monkeypatch.delenv("ARFNET_ZOO_DEVICE", raising=False)
    monkeypatch.setattr(device, "_best_device", device._best_device.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert Runtime.detect().on_cpu
    assert "no kernel image" in caplog.text
    monkeypatch.setenv("ARFNET_ZOO_DEVICE", "cuda")
    with pytest.raises(ZooError, match=r"no kernel image.*DEVICE=cpu"):
        Runtime.detect()


@pytest.mark.parametrize("job", [adapt, train, predict])
@pytest.mark.parametrize("fits", [0, 2])
def test_a_full_gpu_is_named(model, source_folder, job, fits):
    def allocate(_, inputs):
        if len(inputs[0]) > fits:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    model.conv1.register_forward_pre_hook(allocate)
    with pytest.raises(ZooError, match=r"^The GPU ran out of memory"):
        job(
            model,
            source_folder,
            **({"method": "shot", "keep_source": False} if job is adapt else {}),
        )


def test_windows_gets_wildcards_and_every_character(model, target_folder, tmp_path, monkeypatch):
    folder = save(configure(model, classes=["青", "緑", "赤"]), tmp_path / "model")
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n")
    monkeypatch.setattr(sys, "stdout", output)
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(cli, "tune_process", lambda: None)
    monkeypatch.setattr(sys, "argv", ["", "predict", str(folder), f"{target_folder}/red/*-1?.png"])
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    output.flush()
    text = output.buffer.getvalue().decode()
    assert text.count(",赤,") == 10
    assert "\r\r" not in text
