"""`distill`: a small student that learns what a model and the guides make of a folder."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.adaptation.api import answered, method_settings
from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.adaptation.preparing import adaptable_names, folder_of, prepare
from arfnet_zoo.adaptation.result import class_shares
from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import ImageSet, Target
from arfnet_zoo.data.labels import Labels
from arfnet_zoo.data.views import shifted
from arfnet_zoo.engine.feed import Feed, encode
from arfnet_zoo.engine.loop import Schedule, fit
from arfnet_zoo.engine.network import Network
from arfnet_zoo.hub.loading import load
from arfnet_zoo.inference.familiarity import TOO_FEW, record_averages, set_averages
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.labelling.heads import fit_head
from arfnet_zoo.models.attachments import attach, attached
from arfnet_zoo.models.heads import copy_of
from arfnet_zoo.models.learned import remember
from arfnet_zoo.models.metadata import config_of, configure, preprocessing_of, unwrapped
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import ATTACHED_FILES
from arfnet_zoo.system.runtime import seeded
from arfnet_zoo.system.settings import with_options
from arfnet_zoo.training.supervised import Supervised

DEFAULT_STUDENT = "mobilenetv3_large_100.ra_in1k"
LEAST_IMAGES, ENOUGH_IMAGES, ENOUGH_PER_CLASS = 20, 200, 5
# A tenth of the images is kept out to test the student, but no more than this.
_MOST_KEPT_OUT = 500


@dataclass(frozen=True, kw_only=True)
class Distilling(Schedule):
    """The whole student is trained, on fresh crops and under its own BatchNorm statistics."""

    epochs: int = 6
    batch_size: int = 32
    freeze: int = 0


def distill(
    model: nn.Module,
    images: Target,
    *,
    student: PathLike | nn.Module = DEFAULT_STUDENT,
    labels: Labels | None = None,
    guides: Sequence[str] | None = None,
    averages: bool = True,
    false_alarms: float | None = None,
    seed: int = 0,
    **options: Any,
) -> nn.Module:
    """Teach a new, small model on unlabelled images. Its `adaptation` says how well that went.

    Args:
        model: The teacher, which is not changed. Adapt it first.
        student: A timm model, or anything that `load` makes one of. A copy is trained.
        labels: Labels to learn from as well, in the forms that `adapt` takes.
        options: The fields of `Distilling`, such as `epochs`.
    """
    started, teacher = time.monotonic(), unwrapped(model)
    names, settings = adaptable_names(teacher), with_options(Distilling(), options)
    labelling, chosen = method_settings("auto", guides, enough_fit=0.0)
    familiarity = with_options(Familiarity(), {"averages": averages, "false_alarms": false_alarms})
    answers = {} if labels is None else answered(labels, names, folder_of(images))
    with seeded(seed):
        pupil = _blank_student(student, teacher, names)
    identity = settings, pupil.state_dict().keys(), config_of(pupil)
    job = prepare(teacher, images, names, answers, labelling, chosen, seed, familiarity, identity)
    with seeded(seed):
        outcome = labelling.run(job)
        targets, taught, kept_out = broadcast(_lesson(job, outcome))
        network, features = _teach(pupil, job, targets, taught, settings)
        logits = broadcast(network.head.detached()(features))
    pupil.load_state_dict(network.model.state_dict())

    notes = [*job.images.notes, *_cautions(targets[taught].argmax(1), names)]
    if averages and outcome.distinct is not None:
        recorded = record_averages(features, logits, outcome.distinct, familiarity, outcome.strays)
        set_averages(pupil, recorded)
        notes += [] if recorded else [TOO_FEW]
    attach(pupil, "learned", attached(teacher, "learned"))
    remember(pupil, answers)
    agrees, earlier = logits.argmax(1) == outcome.before.argmax(1), vars(teacher).get("adaptation")
    agreement = float(agrees[kept_out].float().mean())
    tested = f"{agreement:.1%} of {len(kept_out)} images that it did not train on"
    vars(pupil)["adaptation"] = Adaptation(
        method="distill",
        images=len(job.images),
        skipped=len(job.images.skipped),
        changed=int((~agrees).sum()),
        kept_source=False,
        class_shares=class_shares(logits, names),
        guides=list(outcome.guides),
        settings={**asdict(settings), **asdict(familiarity), "seed": seed},
        notes=[f"The student gives its teacher's label to {tested}.", *notes],
        evidence={"teacher_agreement": agreement, "kept_out": len(kept_out)},
        seconds=round(time.monotonic() - started, 1),
        earlier=earlier.history if earlier else [],
        labels=len(job.known),
    )
    return pupil.eval()


def _blank_student(student: PathLike | nn.Module, teacher: nn.Module, names: list[str]) -> Any:
    """A copy with a new head, which is shown the same crop of each image as its teacher."""
    pupil: Any = copy_of(unwrapped(student)) if isinstance(student, nn.Module) else load(student)
    if not hasattr(pupil, "reset_classifier"):
        raise ZooError(f"The student must be a timm model, such as {DEFAULT_STUDENT}.")
    pupil.reset_classifier(len(names))
    for name in ATTACHED_FILES:
        attach(pupil, name, None)
    config_of(pupil).update(label_names=names, num_classes=len(names))
    seen = preprocessing_of(teacher)
    geometry = {key: getattr(seen, key) for key in ("crop_pct", "crop_mode", "interpolation")}
    return configure(pupil, input_size=seen.size, **geometry)


def _lesson(job: Job, outcome: Outcome) -> tuple[Tensor, Tensor, Tensor]:
    """`[N, K]` probabilities, the rows to learn them on, and other rows to test on."""
    old, new = outcome.before.softmax(1), outcome.after.softmax(1)
    # Labels overrule the teacher. The guides alone do not, since it may have learned from some.
    targets, named = new if job.known else (old + new) / 2, job.known.classes < len(job.names)
    labelled = job.known.rows[named]
    targets[labelled] = F.one_hot(job.known.classes[named], len(job.names)).float()
    assert outcome.distinct is not None
    rows = outcome.distinct[~torch.isin(outcome.distinct, torch.cat([outcome.strays, labelled]))]
    if len(rows) < LEAST_IMAGES:
        raise ZooError(
            f"There are {len(rows)} distinct unlabelled images, too few to teach and test a "
            f"student; give at least {LEAST_IMAGES}, and several hundred if you can."
        )
    kept_out, rest = rows[torch.randperm(len(rows))].tensor_split(
        [min(len(rows) // 10, _MOST_KEPT_OUT)]
    )
    return targets, torch.cat([rest, labelled]).sort().values, kept_out


def _teach(
    pupil: nn.Module, job: Job, targets: Tensor, rows: Tensor, settings: Distilling
) -> tuple[Network, Tensor]:
    """The trained student, and its `[N, D]` features of all the images."""
    own, seen = preprocessing_of(pupil), job.images.preprocessing
    own = replace(own, input_size=(own.input_size[0], *seen.size), crop_pct=seen.crop_pct)
    network, images = (
        Network(pupil, own, job.source.runtime),
        replace(job.images, preprocessing=own),
    )

    def features_of(some: ImageSet, title: str) -> Tensor:
        return encode(some, network.snapshot(), network.runtime, title).cpu()

    taught, targets = images.subset(rows), targets[rows]
    features = features_of(taught, "Running the student")
    network.set_head(fit_head(features, targets, len(job.names), bias=network.has_bias))
    if settings.epochs:
        network.freeze(settings.freeze)
        objective = Supervised(Feed(network, taught, shifted), targets)
        objective.updates_statistics = False
        fit(network, objective, taught, settings, "Teaching the student")
    return network, features_of(images, "Testing the student")


def _cautions(labels: Tensor, names: list[str]) -> list[str]:
    counts = labels.bincount(minlength=len(names)).tolist()
    scarce = [name for name, count in zip(names, counts, strict=True) if count < ENOUGH_PER_CLASS]
    notes = []
    if len(labels) < ENOUGH_IMAGES:
        notes.append(
            f"The folder is small: the student learned from {len(labels)} images, and may be well "
            f"below its teacher. Give it {ENOUGH_IMAGES} or more."
        )
    if scarce:
        notes.append(
            f"The folder has fewer than {ENOUGH_PER_CLASS} images of {listing(scarce)}. The "
            "student knows only what it was shown, and will seldom or never give those labels."
        )
    return notes
