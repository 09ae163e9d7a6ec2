"""`adapt`: check the request, run a method on a copy, and hand the result over."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from arfnet_zoo.adaptation.arfnet import Arfnet
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.cin import Cin
from arfnet_zoo.adaptation.job import Method
from arfnet_zoo.adaptation.preparing import Answers, adaptable_names, folder_of, prepare
from arfnet_zoo.adaptation.result import Result
from arfnet_zoo.adaptation.shot import Shot
from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import Target
from arfnet_zoo.data.labels import Labels, read_labels
from arfnet_zoo.data.names import Classes
from arfnet_zoo.guides.registry import choose_guides
from arfnet_zoo.hub.loading import origin
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.models.attachments import attach, attached
from arfnet_zoo.models.learned import remember, unlearned
from arfnet_zoo.models.metadata import (
    config_of,
    unwrapped,
)
from arfnet_zoo.report import Subject, check_report_path
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.runtime import seeded, uninterrupted
from arfnet_zoo.system.settings import with_options

METHODS: dict[str, Method] = {"auto": Auto(), "arfnet": Arfnet(), "cin": Cin(), "shot": Shot()}


def adapt(
    model: nn.Module,
    target_loader: Target,
    *,
    method: str = "auto",
    guides: Sequence[str] | None = None,
    classes: Classes | None = None,
    labels: Labels | None = None,
    check: Labels | None = None,
    report: PathLike | None = None,
    subject: Subject | None = None,
    averages: bool = True,
    false_alarms: float | None = None,
    seed: int = 0,
    **options: Any,
) -> nn.Module:
    """Adapt a classifier to unlabelled images, in place, and return it in eval mode.

    After an error or Ctrl-C the model is as it was. `model.adaptation` says what was done.

    Args:
        target_loader: A folder, paths, PIL images, or any iterable of tensor, tuple or dict
            batches prepared for the model. It is read once, and its labels never.
        guides: The frozen models that the method may consult; `()` for none.
        classes: Names for the model's outputs, in order.
        labels: Labels to learn from: a dict of paths and names, a CSV file or class folders.
        check: Labels in the same forms, to test with. If they show harm, the source is kept.
        report: An HTML file to write, which shows what changed. It holds some of the images.
        subject: What the report calls the model, the folder and the output.
        averages: Whether to record the averages by which unfamiliar images are flagged.
        false_alarms: The share of images like these that is flagged anyway; 0.05 by default.
        options: The method's own settings, such as `epochs`; `preset="paper"` for its paper's.
    """
    started = time.monotonic()
    given, model = model, unwrapped(model)
    names, folder = adaptable_names(model, classes), folder_of(target_loader)
    settings, chosen_guides = method_settings(method, guides, **options)
    familiarity = with_options(Familiarity(), {"averages": averages, "false_alarms": false_alarms})
    if labels is not None and not isinstance(settings, Auto):
        raise ZooError(f"Method {method} cannot learn from labels; use auto, or leave them out.")
    answers = {} if labels is None else answered(labels, names, folder)
    truth = None if check is None else answered(check, names, folder)
    if truth and not _has_evidence(model, answers, truth):
        raise ZooError("Every check image is also learned from; check with other images.")
    report_path = None if report is None else check_report_path(report)

    job = prepare(model, target_loader, names, answers, settings, chosen_guides, seed, familiarity)
    with seeded(seed):
        result = Result.of(job, settings.run(job), settings, seed, started)
        result = result.checked(truth) if truth else result
        if report_path:
            result.report(report_path, subject or subject_of(model, target_loader))
    with uninterrupted():
        result.hand_over(model)
        if classes is not None:
            config_of(model)["label_names"] = names
        if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
            vars(given)["adaptation"] = result.record  # A compiled one passes attributes through.
        return given.eval()


def method_settings(
    name: str, guides: Sequence[str] | None, *, preset: str | None = None, **options: Any
) -> tuple[Method, tuple[str, ...]]:
    """The method with its options applied, and the guides that it is to use."""
    if name not in METHODS:
        raise ZooError(f"There is no method {name!r}; choose from {listing(METHODS)}.")
    method = METHODS[name]
    if preset is not None:
        if preset != "paper" or not method.paper:
            raise ZooError(
                f"Method {name} has no preset {preset!r}; published methods have 'paper'."
            )
        method = with_options(method, method.paper)
    guides = method.default_guides if guides is None else guides
    return with_options(method, options), choose_guides(
        guides, method.usable_guides, f"Method {name}"
    )


def subject_of(model: nn.Module, target: Target) -> Subject:
    """What a report can call the model and the images when the caller does not say."""
    return Subject(next(iter(origin(model)), ""), folder_of(target))


def answered(labels: Labels, names: list[str], folder: Path | None) -> Answers:
    answers = read_labels(labels, names, folder)
    if not answers and not isinstance(labels, Mapping):
        raise ZooError(f"{str(labels)!r} has no answers yet; fill in its label column first.")
    return answers


def _has_evidence(model: nn.Module, answers: Answers, truth: Answers) -> bool:
    """Whether any check image will be left once those that are learned from are left out."""
    probe = nn.Module()
    attach(probe, "learned", attached(model, "learned"))
    remember(probe, answers)
    return any(name is not None for name in unlearned(probe, truth).values())
