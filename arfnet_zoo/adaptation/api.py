"""`adapt`: check the request, run a method on a copy, and hand the result over."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn

from arfnet_zoo.adaptation.arfnet import Arfnet
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.job import Job, Method
from arfnet_zoo.adaptation.shot import Shot
from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import Target, read_images
from arfnet_zoo.data.names import Classes
from arfnet_zoo.engine.network import Network
from arfnet_zoo.errors import ZooError, listing
from arfnet_zoo.inference import read_truth, score
from arfnet_zoo.models.metadata import checked_names, class_names, config_of, preprocessing_of
from arfnet_zoo.record import Adaptation
from arfnet_zoo.runtime import Runtime, seeded, uninterrupted
from arfnet_zoo.settings import with_options

METHODS: dict[str, Method] = {"auto": Auto(), "arfnet": Arfnet(), "shot": Shot()}


def adapt(
    model: nn.Module,
    target_loader: Target,
    *,
    method: str = "auto",
    guides: Sequence[str] | None = None,
    classes: Classes | None = None,
    check: PathLike | None = None,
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
        options: The method's own settings, such as `epochs`.
    """
    started = time.monotonic()
    if method not in METHODS:
        raise ZooError(f"There is no method {method!r}; choose from {listing(METHODS)}.")
    settings = with_options(METHODS[method], options)
    chosen_guides = _checked_guides(method, guides)
    names = class_names(model) if classes is None else checked_names(model, classes)
    if len(names) < 2:
        raise ZooError("The model has one output; adaptation needs one for each of two classes.")
    truth = None if check is None else read_truth(names, check)

    with seeded(seed):
        runtime = Runtime.detect()
        images = read_images(target_loader, preprocessing_of(model))
        network = Network(model, images.preprocessing, runtime)
        config_of(network.model)["label_names"] = names
        before = truth and score(network.model, truth)
        job = Job(network, images, names, chosen_guides)
        outcome = settings.run(job)
        after = truth and score(network.model, truth)

    changes = network.changes(model)
    labels = outcome.after.argmax(1)
    record = Adaptation(
        method=method,
        images=len(images),
        skipped=len(images.skipped),
        changed=int((labels != outcome.before.argmax(1)).sum()),
        kept_source=not changes,
        class_shares=_shares(labels, names),
        guides=list(job.guides),
        settings={**asdict(settings), "seed": seed},
        notes=job.notes,
        evidence=job.evidence,
        check={"images": after.images, "before": before.accuracy, "after": after.accuracy}
        if before and after
        else None,
        seconds=round(time.monotonic() - started, 1),
    )
    with uninterrupted():
        model.load_state_dict(changes, strict=False)
        if classes is not None:
            config_of(model)["label_names"] = names
        vars(model)["adaptation"] = record
        return model.eval()


def _checked_guides(method: str, guides: Sequence[str] | None) -> tuple[str, ...]:
    usable = METHODS[method].usable_guides
    if guides is None:
        return METHODS[method].default_guides
    guides = [guides] if isinstance(guides, str) else guides
    if unknown := [guide for guide in guides if guide not in usable]:
        raise ZooError(
            f"Method {method} cannot use the guide {listing(unknown)}; "
            f"it takes {listing(usable) or 'none'}."
        )
    return tuple(guide for guide in usable if guide in guides)


def _shares(labels: Tensor, names: list[str]) -> dict[str, float]:
    counts = labels.bincount(minlength=len(names)).tolist()
    return {name: count / len(labels) for name, count in zip(names, counts, strict=True) if count}
