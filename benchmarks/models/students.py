"""An int8 student against its teacher, on a quarter of the images that neither has seen.

python -m benchmarks.models.students path/to/data [--student NAME] [--tasks webcam] [--guides none]
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from arfnet_zoo import configure, distill, evaluate, export, load, save
from arfnet_zoo.adaptation.distilling import DEFAULT_STUDENT
from arfnet_zoo.cli.options import guide_names
from benchmarks.accuracy.few_labels import Trial
from benchmarks.pool import Pool, shuffled

# The source, the target, and how many labels teacher and student are given.
TASKS = {
    "webcam": ("office31/amazon", "office31/webcam", 0),
    "sketch": ("pacs/photo", "pacs/sketch", 0),
    "signs": ("traffic_signs/germany", "traffic_signs/belgium", 32),
    "cells": ("white_cells/pbc_barcelona", "white_cells/bccd", 32),
}


def row(pool: Pool, task: str, args: argparse.Namespace, scratch: Path) -> str:
    start, target, count = TASKS[task]
    source, files = pool.source(start), shuffled(pool.files(target), 0)
    trial = Trial(pool, task, source, files[len(files) // 4 :], files[: len(files) // 4], 0)
    outcome, known = trial.teach(count) if count else (pool.adapt(source, trial.files), None)
    asked = [trial.files[index] for index in known.rows] if known else []
    network = pool.network(source)
    network.set_head(outcome.network.head)
    teacher = configure(network.model, classes=source.names)
    for number, file in enumerate(trial.files):
        shutil.copy(file, scratch / f"{number}{file.suffix}")

    started = time.perf_counter()
    options = {"student": args.student, "guides": guide_names(args.guides), "lr": args.lr}
    labels = {file: file.parent.name for file in asked}
    student = distill(teacher, trial.files, labels=labels, **options)
    seconds = time.perf_counter() - started
    done = export(student, scratch / "student.onnx", int8=scratch, min_agreement=0.98)
    if args.keep:
        save(student, args.keep / task, overwrite=True)
        shutil.copy(done.path, args.keep / f"{task}.onnx")
    truth = {file: file.parent.name for file in trial.kept_out}
    scores = [100 * evaluate(model, truth).accuracy for model in (student, load(done.path))]
    return (
        f"| {target} | {len(trial.files)} | {trial.score(outcome)[1]:.1f} | {scores[0]:.1f} | "
        f"{scores[1]:.1f} | {done.path.stat().st_size / 1e6:.1f} | {done.arithmetic} | "
        f"{seconds:.0f} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--student", default=DEFAULT_STUDENT)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--guides")
    parser.add_argument("--lr", type=float)
    parser.add_argument("--keep", type=Path, help="a folder to save the students in")
    options = parser.parse_args()
    shared = Pool(options.root)
    print("| target | images | teacher | student | in int8 | MB | arithmetic | seconds |")
    for name in options.tasks:
        with tempfile.TemporaryDirectory() as folder:
            print(row(shared, name, options, Path(folder)), flush=True)
