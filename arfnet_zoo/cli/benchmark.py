"""`arfnet-zoo benchmark`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from arfnet_zoo.benchmark.published import BENCHMARKS
from arfnet_zoo.benchmark.runner import Plan, run_benchmark
from arfnet_zoo.cli import options


def command(
    dataset: Annotated[
        str, Argument(help=f"{', '.join(BENCHMARKS)}, or any name for a <domain>/<class>/ tree.")
    ],
    root: Annotated[Path, Argument(help="Where the data set was unpacked.")],
    model: Annotated[
        str | None,
        Option(help="What to train sources from; with {source} in it, ready source models."),
    ] = None,
    method: Annotated[
        list[str] | None, Option(help="Such as shot, arfnet+clip or auto+none; repeatable.")
    ] = None,
    task: Annotated[list[str] | None, Option(help="Only SOURCE:TARGET; repeatable.")] = None,
    seed: Annotated[list[int] | None, Option(help="Repeatable. [default: 0]")] = None,
    epochs: options.Epochs = None,
    preset: options.Preset = None,
    assignments: options.Settings = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="[default: benchmark-DATASET]")
    ] = None,
) -> None:
    """Train source models and run every task. Run it again to resume, or to add methods."""
    settings = options.settings(assignments, epochs=epochs, preset=preset)
    plan = Plan(model, method or Plan.methods, seed or Plan.seeds, task or (), settings)
    print(run_benchmark(dataset, root, output or Path(f"benchmark-{Path(dataset).name}"), plan))
