"""Running a benchmark's tasks, and keeping each result as soon as it is known."""

import copy
import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import nn

import arfnet_zoo
from arfnet_zoo.adaptation.api import method_settings
from arfnet_zoo.benchmark.layouts import Domain, find_dataset
from arfnet_zoo.benchmark.published import Benchmark
from arfnet_zoo.benchmark.tables import SOURCE_ONLY, markdown
from arfnet_zoo.inference.evaluating import by_class_name, score
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import atomic
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime
from arfnet_zoo.training.api import train_on_files

RESULTS, TABLE = "results.json", "results.md"


@dataclass(frozen=True)
class Plan:
    """What to run.

    Attributes:
        model: What sources are trained from. With `{source}` in it, it names ready source models.
        methods: Method names, each optionally with guides, as in `arfnet+clip` or `auto+none`.
        options: Keyword options for `adapt`.
    """

    model: str | None = None
    methods: Sequence[str] = ("auto",)
    seeds: Sequence[int] = (0,)
    tasks: Sequence[str] = ()
    options: dict[str, Any] = field(default_factory=dict)


def run_benchmark(name: str, root: Path, output: Path, plan: Plan) -> str:
    """Run whatever `output` does not hold yet, and return the Markdown table of all it holds."""
    benchmark, domains = find_dataset(name, root)
    tasks = {f"{source}:{target}": (source, target) for source, target in benchmark.tasks}
    if unknown := set(plan.tasks) - set(tasks):
        raise ZooError(f"There is no task {listing(unknown)}; choose from {listing(tasks, 12)}.")
    methods = {method: _adapt_options(method, benchmark, plan) for method in plan.methods}
    model = plan.model or benchmark.model
    results = _Results(output, name, model, domains, benchmark)

    for task in plan.tasks or tasks:
        source, target = tasks[task]
        for seed in plan.seeds:
            start = None
            for method, options in {SOURCE_ONLY: None, **methods}.items():
                key = {"task": task, "method": method, "seed": seed, "options": {}}
                key["options"] = plan.options if options else {}
                if results.has(key):
                    continue
                log.info("%s, %s, seed %d", task, method, seed)
                start = start or _source(model, source, domains[source], seed, output)
                results.add(key | _measure(start, domains[target], benchmark, seed, options))
    return results.table()


def _adapt_options(method: str, benchmark: Benchmark, plan: Plan) -> dict[str, Any]:
    name, *guides = method.split("+")
    options = dict(plan.options)
    if name == "arfnet" and options.get("preset") == "paper":
        options.setdefault("lr", benchmark.paper_lr)
    chosen = tuple(guide for guide in guides if guide != "none") if guides else None
    method_settings(name, chosen, **options)  # Mistakes surface before hours of training.
    return {"method": name, "guides": chosen, **options}


def _source(model: str, domain: str, images: Domain, seed: int, output: Path) -> nn.Module:
    if "{source}" in model:
        return arfnet_zoo.load(model.replace("{source}", domain))
    folder = output / "sources" / f"{domain}-seed{seed}"
    if not folder.exists():
        arfnet_zoo.save(train_on_files(arfnet_zoo.load(model), images, seed), folder)
    return arfnet_zoo.load(folder)


def _measure(
    source: nn.Module,
    images: Domain,
    benchmark: Benchmark,
    seed: int,
    options: dict[str, Any] | None,
) -> dict[str, Any]:
    truth = by_class_name(arfnet_zoo.class_names(source), images)
    model, started = copy.deepcopy(source), time.monotonic()
    if options:
        arfnet_zoo.adapt(model, list(images), seed=seed, **options)
    seconds = time.monotonic() - started
    result, runtime = score(model, truth), Runtime.detect()
    return {
        "accuracy": 100 * (result.mean_per_class if benchmark.mean_per_class else result.accuracy),
        "seconds": round(seconds, 1),
        "settings": vars(model)["adaptation"].settings if options else {},
        "device": f"{runtime.device}, {runtime.dtype}",
        "versions": {"arfnet-zoo": arfnet_zoo.__version__}
        | {package: version(package) for package in ("torch", "timm")},
    }


class _Results:
    """The output folder. It takes further runs only of the same model on the same images."""

    def __init__(
        self, folder: Path, name: str, model: str, domains: dict[str, Domain], benchmark: Benchmark
    ) -> None:
        self._folder, self._benchmark = folder, benchmark
        files = [
            (d, p.name, label, p.stat().st_size) for d in domains for p, label in domains[d].items()
        ]
        identity = {
            "dataset": name,
            "model": model,
            "images": hashlib.sha256(json.dumps(files).encode()).hexdigest(),
        }
        self._content: dict[str, Any] = {**identity, "published": benchmark.published, "runs": []}
        if (folder / RESULTS).is_file():
            self._content = json.loads((folder / RESULTS).read_bytes())
            if any(self._content.get(key) != value for key, value in identity.items()):
                raise ZooError(
                    f"{str(folder)!r} holds results of another model or other images; "
                    "choose another output."
                )
        elif folder.exists() and any(folder.iterdir()):
            raise ZooError(f"{str(folder)!r} holds other files; give a new or empty folder.")
        self._write()

    def has(self, key: dict[str, Any]) -> bool:
        return any(all(run[name] == key[name] for name in key) for run in self._content["runs"])

    def add(self, run: dict[str, Any]) -> None:
        self._content["runs"].append(run)
        self._write()

    def table(self) -> str:
        return markdown(self._content, self._benchmark)

    def _write(self) -> None:
        for name, text in ((RESULTS, json.dumps(self._content, indent=2)), (TABLE, self.table())):
            with atomic(self._folder / name) as draft:
                draft.write_text(text + "\n", encoding="utf-8")
