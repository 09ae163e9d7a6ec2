"""`adapt`: check the request, run a method on a copy, and hand the result over."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn

from arfnet_zoo.adaptation.arfnet import Arfnet
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.cin import Cin
from arfnet_zoo.adaptation.job import Job, Method
from arfnet_zoo.adaptation.shot import Shot
from arfnet_zoo.data.files import PathLike, find_labelled
from arfnet_zoo.data.images import Target, read_images
from arfnet_zoo.data.names import Classes
from arfnet_zoo.engine import resuming
from arfnet_zoo.engine.network import Network
from arfnet_zoo.guides.heads import guide_heads, set_guide_heads
from arfnet_zoo.guides.registry import choose_guides
from arfnet_zoo.inference.evaluating import by_class_name, score
from arfnet_zoo.models.attachments import attach
from arfnet_zoo.models.exported import refuse_exported
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.metadata import (
    checked_names,
    class_names,
    config_of,
    preprocessing_of,
    unwrapped,
)
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.report import check_report_path, write_report
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.runtime import Runtime, seeded, uninterrupted
from arfnet_zoo.system.settings import with_options

METHODS: dict[str, Method] = {"auto": Auto(), "arfnet": Arfnet(), "cin": Cin(), "shot": Shot()}


def adapt(
    model: nn.Module,
    target_loader: Target,
    *,
    method: str = "auto",
    guides: Sequence[str] | None = None,
    classes: Classes | None = None,
    check: PathLike | None = None,
    report: PathLike | None = None,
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
        check: Class folders on which to measure accuracy before and after. They affect nothing.
        report: An HTML file to write, which shows what changed. It holds some of the images.
        options: The method's own settings, such as `epochs`; `preset="paper"` for its paper's.
    """
    started = time.monotonic()
    given, model = model, unwrapped(model)
    refuse_exported(model, "adapt")
    settings, chosen_guides = method_settings(method, guides, **options)
    names = class_names(model) if classes is None else checked_names(model, classes)
    if len(names) < 2:
        raise ZooError("The model has one output; adaptation needs one for each of two classes.")
    check_finite(model)
    truth = None if check is None else by_class_name(names, find_labelled(check))
    report_path = None if report is None else check_report_path(report)

    runtime = Runtime.detect()
    with seeded(seed):  # Apart, since a loader that shuffles draws random numbers too.
        images = read_images(target_loader, preprocessing_of(model), len(names))
    heads = guide_heads(model)
    resuming.begin(model, images, settings, seed, names, chosen_guides, list(heads))
    with seeded(seed):
        source = Network(model, images.preprocessing, runtime)
        config_of(source.model)["label_names"] = names
        before = truth and score(source.model, truth)
        outcome = settings.run(Job(source, images, names, chosen_guides, heads))
        logits = broadcast((outcome.before.cpu(), outcome.after.cpu()))
        network = outcome.network
        check_finite(network.model)
        after = truth and score(network.model, truth)

    changes = network.changes(model)
    labels = logits[1].argmax(1)
    previous = getattr(model, "adaptation", None)
    record = Adaptation(
        method=method,
        images=len(images),
        skipped=len(images.skipped),
        changed=int((labels != logits[0].argmax(1)).sum()),
        kept_source=not changes,
        class_shares=_shares(labels, names),
        guides=list(outcome.guides),
        settings={**asdict(settings), "seed": seed},
        notes=[*images.notes, *outcome.notes],
        evidence=outcome.evidence,
        check={"images": after.images, "before": before.accuracy, "after": after.accuracy}
        if before and after
        else None,
        seconds=round(time.monotonic() - started, 1),
        earlier=previous.history if previous else [],
    )
    if report_path:
        with seeded(seed):
            sides = (source, logits[0]), (network, logits[1])
            write_report(report_path, record, images, names, *sides)
    with uninterrupted():
        model.load_state_dict(changes, strict=False)
        if changes:  # These belong to the weights that they were trained beside.
            attach(model, "examiner", None)
            set_guide_heads(model, {})
        if classes is not None:
            config_of(model)["label_names"] = names
        vars(model)["adaptation"] = record
        if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
            vars(given)["adaptation"] = record  # A compiled module passes attributes through.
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


def _shares(labels: Tensor, names: list[str]) -> dict[str, float]:
    counts = labels.bincount(minlength=len(names)).tolist()
    return {name: count / len(labels) for name, count in zip(names, counts, strict=True) if count}
