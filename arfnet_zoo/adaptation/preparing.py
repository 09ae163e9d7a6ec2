"""From a user's model, images and labels to a job."""

import os
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from arfnet_zoo.adaptation.job import Job, Method
from arfnet_zoo.data.images import Target, read_images
from arfnet_zoo.data.joining import including, rows_by_path
from arfnet_zoo.data.names import Classes
from arfnet_zoo.engine import resuming
from arfnet_zoo.engine.network import Network
from arfnet_zoo.guides.heads import guide_heads
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.labelling.spreading import Known
from arfnet_zoo.models.exported import refuse_exported
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.metadata import checked_names, class_names, config_of, preprocessing_of
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.runtime import Runtime, seeded

Answers = Mapping[Path, str | None]


def adaptable_names(model: nn.Module, classes: Classes | None = None) -> list[str]:
    """The names of the outputs of a model that can be adapted."""
    refuse_exported(model, "adapt")
    names = class_names(model) if classes is None else checked_names(model, classes)
    if len(names) < 2:
        raise ZooError("The model has one output; adaptation needs one for each of two classes.")
    check_finite(model)
    return names


def folder_of(target: object) -> Path | None:
    """The target as a folder, if it is one."""
    path = Path(target).expanduser() if isinstance(target, str | os.PathLike) else None
    return path if path and path.is_dir() else None


def prepare(
    model: nn.Module,
    target: Target,
    names: list[str],
    answers: Answers,
    method: Method,
    guides: tuple[str, ...],
    seed: int,
    familiarity: Familiarity,
    identity: object = None,
) -> Job:
    """Read the images, with any labelled ones that lie elsewhere, and copy the model.

    `identity` is whatever else must be the same for the job to resume.
    """
    runtime, preprocessing = Runtime.detect(), preprocessing_of(model)
    with seeded(seed):  # A loader that shuffles draws random numbers too.
        images = including(read_images(target, preprocessing, len(names)), answers, preprocessing)
        source = Network(model, images.preprocessing, runtime)
    config_of(source.model)["label_names"] = names
    known, heads = known_of(answers, rows_by_path(images), names), guide_heads(model)
    labels = known.rows.tolist(), known.classes.tolist()
    resuming.begin(model, images, method, seed, names, guides, list(heads), labels, identity)
    return Job(source, images, names, guides, heads, known, familiarity)


def known_of(answers: Answers, rows: Mapping[Path, int], names: list[str]) -> Known:
    """The answers in the images' order, so that the order of a file's rows cannot matter."""
    indices = {name: index for index, name in enumerate([*names, None])}
    pairs = sorted((rows[path], indices[name]) for path, name in answers.items() if path in rows)
    return Known(*torch.tensor(pairs, dtype=torch.long).view(-1, 2).T.contiguous())
