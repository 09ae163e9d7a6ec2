"""Benchmark results as Markdown."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from arfnet_zoo.benchmark.published import Benchmark

SOURCE_ONLY = "source only"


def markdown(results: dict[str, Any], benchmark: Benchmark) -> str:
    """One row for each method and set of options, averaged over seeds, then the published rows."""
    tasks = [f"{source}:{target}" for source, target in benchmark.tasks]
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in results["runs"]:
        options = (f"{name}={value}" for name, value in sorted(run["options"].items()))
        rows[", ".join([run["method"], *options])].append(run)

    heads = ["method", *(task.replace(":", " → ") for task in tasks), "mean", "seconds", "seeds"]
    lines = [_row(heads), "|" + " --- |" * len(heads)]
    for title, runs in rows.items():
        by_task = [[run for run in runs if run["task"] == task] for task in tasks]
        scores = [fmean(run["accuracy"] for run in some) if some else None for some in by_task]
        seconds = sum(fmean(run["seconds"] for run in some) for some in by_task if some)
        seeds = " ".join(map(str, sorted({run["seed"] for run in runs})))
        lines.append(_row([title, *_figures(scores), f"{seconds:.0f}", seeds]))
    for title, figures in benchmark.published.items():
        lines.append(_row([f"published: {title}", *_figures(figures), "", ""]))

    metric = "Mean per-class accuracy" if benchmark.mean_per_class else "Accuracy"
    setups = {
        "; ".join([run["device"], *(" ".join(item) for item in run["versions"].items())])
        for run in results["runs"]
    }
    notes = f"{metric} (%) of the final model. Seconds are for adapting, summed over the tasks."
    title = _text(f"{results['dataset']}, from {results['model']}")
    return "\n".join(
        [f"# {title}", "", *lines, "", notes, *(f"Run on {s}." for s in sorted(setups))]
    )


def _figures(scores: Sequence[float | None]) -> list[str]:
    """The scores and their mean, which is left out until every task is done."""
    known = [score for score in scores if score is not None]
    mean = fmean(known) if len(known) == len(scores) else None
    return ["" if score is None else f"{score:.1f}" for score in (*scores, mean)]


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(text: str) -> str:
    return re.sub(r"([\\|<>\[\]`*&])", r"\\\1", " ".join(text.splitlines()))
