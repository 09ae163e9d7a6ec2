"""The benchmark command, on miniature trees in the data sets' layouts."""

import json
from pathlib import Path

import pytest
from toys import write_domain

from arfnet_zoo.benchmark import runner
from arfnet_zoo.benchmark.layouts import find_dataset
from arfnet_zoo.system.errors import ZooError

LAYOUTS = {
    "office31": ["amazon/images", "dslr/images", "webcam/images"],
    "office-home": [
        f"OfficeHomeDataset_10072016/{d}" for d in ("Art", "Clipart", "Product", "Real World")
    ],
    "visda-c": ["train", "validation"],
    "domainnet-126": ["clipart", "painting", "real", "sketch"],
    "cub-paintings": ["CUB_200_2011/images", "CUB_200_drawing"],
    "mine": ["day", "night"],
}


@pytest.mark.parametrize("dataset", LAYOUTS)
def test_benchmark_layouts(tmp_path, dataset):
    for folder in LAYOUTS[dataset]:
        write_domain(tmp_path / folder, shifted=False, counts=(1, 1, 1))
        (tmp_path / folder / "image_list.txt").touch()
    benchmark, domains = find_dataset(dataset, tmp_path)
    assert [sorted(d.values()) for d in domains.values()] == [["blue", "green", "red"]] * len(
        LAYOUTS[dataset]
    )
    assert all(len(row) == len(benchmark.tasks) for row in benchmark.published.values())


def test_list_files_choose_the_images(tmp_path):
    for domain in LAYOUTS["domainnet-126"]:
        write_domain(tmp_path / domain, shifted=False, counts=(1, 1, 1))
        lines = f"\ufeff/their disk/{domain}/red/red-0.png 0\r\n"
        lines += f"{domain}\\blue\\blue-0.png 1\r\n\r\n"
        (tmp_path / f"{domain}_list.txt").write_bytes(lines.encode())
    assert list(find_dataset("DomainNet-126", tmp_path)[1]["real"].values()) == ["red", "blue"]
    (tmp_path / "real/red/red-0.png").unlink()
    with pytest.raises(ZooError, match=r"Line 1 of .*real_list"):
        find_dataset("domainnet-126", tmp_path)


def test_a_benchmark_keeps_finished_tasks(run, saved, tmp_path, monkeypatch):
    write_domain(tmp_path / "visda/train", shifted=False)
    write_domain(tmp_path / "visda/validation", shifted=True, counts=(30, 10, 20))
    command = ["benchmark", "visda-c", "visda", "--model", saved, "--epochs", 1]
    command += ["--method", "shot", "--method", "auto+none"]
    real, calls = runner.arfnet_zoo.adapt, []

    def interrupted_once(*arguments, **options):
        calls.append(options["method"])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments, **options)

    monkeypatch.setattr(runner.arfnet_zoo, "adapt", interrupted_once)
    run(*command, status=130)
    table = run(*command)
    assert calls == ["shot", "auto", "auto"]
    assert table == Path("benchmark-visda-c/results.md").read_text()
    assert "| published: ARFNet | 88.9 |" in table
    runs = json.loads(Path("benchmark-visda-c/results.json").read_text())["runs"]
    source = json.loads(
        run("evaluate", "benchmark-visda-c/sources/train-seed0", "visda/validation", "--json")
    )
    assert runs[0]["accuracy"] == pytest.approx(100 * source["mean_per_class"])
    assert "another model" in run("benchmark", "visda-c", "visda", status=1)
