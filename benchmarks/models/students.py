"""int8 students against their teacher, on a quarter of the images that neither has seen.

python -m benchmarks.models.students path/to/data [--students NAME...] [--tasks webcam]

The teacher's and the guides' features come from the cache.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from arfnet_zoo import ZooError, configure, distill, evaluate, export, load
from arfnet_zoo.adaptation.auto import method
from arfnet_zoo.adaptation.distilling import DEFAULT_STUDENT
from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.labelling.folder import Observations
from benchmarks.accuracy.few_labels import Trial
from benchmarks.pool import Pool, shuffled

STUDENTS = (DEFAULT_STUDENT, "mobilenetv4_conv_small.e2400_r224_in1k")
# The source, the target, and how many labels teacher and student are given.
TASKS = {
    "webcam": ("office31/amazon", "office31/webcam", 0),
    "sketch": ("pacs/photo", "pacs/sketch", 0),
    "signs": ("traffic_signs/germany", "traffic_signs/belgium", 32),
    "cells": ("white_cells/pbc_barcelona", "white_cells/bccd", 32),
}


def rows(pool: Pool, task: str, args: argparse.Namespace, scratch: Path) -> Iterator[str]:
    start, target, count = TASKS[task]
    source, files = pool.source(start), shuffled(pool.files(target), 0)
    trial = Trial(pool, task, source, files[len(files) // 4 :], files[: len(files) // 4], 0)
    outcome, known = trial.teach(count) if count else (pool.adapt(source, trial.files), None)
    asked = [trial.files[index] for index in known.rows] if known else []
    labels, truth = ({x: x.parent.name for x in some} for some in (asked, trial.kept_out))
    network = pool.network(source)
    network.set_head(outcome.network.head)
    teacher = configure(network.model, classes=source.names)
    for number, file in enumerate(trial.files):
        shutil.copy(file, scratch / f"{number}{file.suffix}")

    def cached(job: Job) -> Observations:
        return pool.observations(job, source, job.images.paths)

    for name in args.students:
        with mock.patch.object(method, "observe", cached):
            student = distill(teacher, trial.files, student=name, labels=labels)
        try:
            done = export(student, (args.keep or scratch) / f"{task}-{name}.onnx", int8=scratch)
        except ZooError as refusal:
            yield f"| {target} | {name} | {refusal} |"
            continue
        scores = [100 * evaluate(model, truth).accuracy for model in (student, load(done.path))]
        yield (
            f"| {target} | {len(trial.files)} | {trial.score(outcome)[1]:.1f} | {name} | "
            f"{scores[0]:.1f} | {scores[1]:.1f} | {done.path.stat().st_size / 1e6:.1f} | "
            f"{done.arithmetic} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--students", nargs="+", default=STUDENTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--keep", type=Path, help="a folder to save the exports in")
    options = parser.parse_args()
    shared = Pool(options.root)
    print("| target | images | teacher | student | accuracy | in int8 | MB | arithmetic |")
    for task_name in options.tasks:
        with tempfile.TemporaryDirectory() as folder:
            for row in rows(shared, task_name, options, Path(folder)):
                print(row, flush=True)
