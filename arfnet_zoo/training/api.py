"""A source model from labelled images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet, check_size, read_images, read_labelled
from arfnet_zoo.data.labels import is_labels, read_labels
from arfnet_zoo.data.names import class_list, namesakes
from arfnet_zoo.data.records import Label
from arfnet_zoo.data.samples import Source, dataset_classes
from arfnet_zoo.data.views import shifted, whole
from arfnet_zoo.engine import resuming
from arfnet_zoo.engine.feed import Feed, encode, reestimate_norms
from arfnet_zoo.engine.loop import Schedule, fit
from arfnet_zoo.engine.network import Network
from arfnet_zoo.guides.heads import fit_guide_heads, set_guide_heads
from arfnet_zoo.guides.registry import DEFAULT_GUIDES, GUIDES, choose_guides
from arfnet_zoo.inference.familiarity import TOO_FEW, distinct_rows, record_averages, set_averages
from arfnet_zoo.labelling.averages import LEAST_IMAGES, Averages, Familiarity
from arfnet_zoo.labelling.heads import fit_head
from arfnet_zoo.models import ARFNet
from arfnet_zoo.models.exported import refuse_exported
from arfnet_zoo.models.heads import copy_of
from arfnet_zoo.models.metadata import config_of, own_names, preprocessing_of, unwrapped
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime, seeded, uninterrupted
from arfnet_zoo.system.settings import with_options
from arfnet_zoo.training.examiner import pretrain_examiner
from arfnet_zoo.training.supervised import Supervised

_CLASSES_SHOWN = 1000


@dataclass(frozen=True, kw_only=True)
class Training(Schedule, Familiarity):
    """Settings of `train`.

    Attributes:
        trunk: Whether the trunk is trained, or only attention, fusion and the head.
        examiner: Whether to train an examiner for `method="cin"` too; it is saved with the model.
    """

    epochs: int = 3
    batch_size: int = 32
    label_smoothing: float = 0.0
    trunk: bool = True
    examiner: bool = False

    def __post_init__(self) -> None:
        Schedule.__post_init__(self)
        Familiarity.__post_init__(self)


def train(
    model: nn.Module,
    labelled: Source,
    *,
    guides: Sequence[str] | None = None,
    seed: int = 0,
    drop_classes: bool = False,
    **options: Any,
) -> nn.Module:
    """Give the model a new classifier for the labelled images and fine-tune it, in place.

    The head is solved for first, so that a random one sends no noise into the trunk; with
    `epochs=0` that is all.

    Args:
        labelled: Class folders, a CSV file, a dict of paths and names, `(image, label)` pairs,
            a data set or a loader.
        guides: The guides to fit heads for, which `adapt` then consults; `()` for none.
        drop_classes: Allow labels that lack some of the model's own classes.
        options: The fields of `Training`.
    """
    inner = unwrapped(model)
    refuse_exported(inner, "train")
    known = [] if drop_classes else own_names(inner)
    if is_labels(labelled):
        files = {path: name for path, name in read_labels(labelled).items() if name is not None}
        _refuse_dropping(known, set(files.values()))
        train_on_files(inner, files, seed, guides, **options)
    else:
        settings, guides = _checked(inner, guides, options)
        images, found = read_labelled(labelled, preprocessing_of(inner))
        classes = dataset_classes(labelled) or _in_order(found)
        names = _announced(classes)
        _refuse_dropping(known, set(names))
        check_size(len(images), len(names))
        train_on(inner, images, _indices(found, classes), names, settings, seed, guides)
    return model.eval()


def _refuse_dropping(known: list[str], found: set[str]) -> None:
    """Labels of mostly the model's own classes are the same task, so they should have them all."""
    shared = [indices for indices in namesakes(found, known).values() if indices]
    kept = set().union(*shared)
    missing = [name for index, name in enumerate(known) if index not in kept]
    if missing and 2 * len(shared) > len(found):
        raise ZooError(
            f"The labels lack the model's class {listing(missing)}, which training would drop; "
            "add those images, or allow it (drop_classes=True, --drop-classes)."
        )


def train_on_files(
    model: nn.Module,
    labelled: dict[Path, str],
    seed: int,
    guides: Sequence[str] | None = None,
    **options: Any,
) -> nn.Module:
    """`train` for images that are listed with their classes."""
    settings, guides = _checked(model, guides, options)
    classes = sorted(set(labelled.values()))
    names = _announced(classes)
    images = read_images(list(labelled), preprocessing_of(model), len(names))
    labels = _indices([labelled[path] for path in images.paths if path], classes)
    return train_on(model, images, labels, names, settings, seed, guides)


def _checked(
    model: nn.Module, guides: Sequence[str] | None, options: dict[str, Any]
) -> tuple[Training, Sequence[str]]:
    """The settings and guides, with any refusal made before an image is read."""
    settings = with_options(Training(), options)
    guides = choose_guides(DEFAULT_GUIDES if guides is None else guides, tuple(GUIDES), "train")
    if not hasattr(model, "reset_classifier"):
        raise ZooError("train needs a timm model; get one from load() or timm.create_model().")
    return settings, guides


def _in_order(found: list[Label]) -> list[Any]:
    """Numbers sort as numbers, so that label 10 is output 10."""
    if len({type(label) for label in found}) > 1:
        raise ZooError("The labels mix names and numbers; give every image the same kind.")
    classes: set[Any] = set(found)
    return sorted(classes)


def _announced(classes: Sequence[Any]) -> list[str]:
    names = class_list(classes)
    log.info("Found %d classes: %s.", len(names), listing(names, _CLASSES_SHOWN))
    return names


def _indices(found: Sequence[Label], classes: Sequence[Label]) -> Tensor:
    if empty := set(classes) - set(found):
        missing = listing(sorted(map(str, empty)))
        raise ZooError(f"No image of {missing} is readable; add some, or remove the class.")
    index = {name: position for position, name in enumerate(classes)}
    if unknown := set(found) - set(classes):
        raise ZooError(f"The data set has no class {listing(unknown)}; correct those labels.")
    return torch.tensor([index[name] for name in found])


def train_on(
    model: Any,
    images: ImageSet,
    labels: Tensor,
    names: list[str],
    settings: Training,
    seed: int,
    guides: Sequence[str],
) -> nn.Module:
    """`train` for images that are already read."""
    if settings.epochs and not settings.trunk and not isinstance(model, ARFNet):
        raise ZooError("trunk=False leaves only the head to train in this model; use epochs=0.")
    resuming.begin(model, images, settings, seed, names, labels.tolist(), guides)
    with seeded(seed):
        resized = copy_of(model)
        resized.reset_classifier(len(names))
        network = Network(resized, images.preprocessing, Runtime.detect())
        extract = _fit(network, images, labels.to(network.runtime.device), len(names), settings)
        averages = _record(network, images, extract, settings)
        changes = resized.state_dict() | network.changes(resized)
        examiner = None
        if settings.examiner:
            examiner = pretrain_examiner(network.copy(), images, labels, max(settings.epochs, 1))
        heads = fit_guide_heads(guides, images, labels, len(names), network.runtime)
        with uninterrupted():
            model.reset_classifier(len(names))
            model.load_state_dict(changes)
            config_of(model).update(label_names=names, num_classes=len(names))
            model.adaptation, model.examiner = None, examiner
            set_guide_heads(model, heads)
            set_averages(model, averages)
            return model.eval()


def _fit(
    network: Network, images: ImageSet, labels: Tensor, classes: int, settings: Training
) -> Callable[[], Tensor]:
    """Train the network. Return what gives its `[N, D]` features at the least cost."""
    network.freeze(settings.freeze if settings.epochs else 0)
    feed = Feed(network, images, whole if network.frozen else shifted)
    smoothing = settings.label_smoothing
    objective = Supervised(feed, labels, trunk=settings.trunk, label_smoothing=smoothing)

    def settle_statistics() -> None:
        if settings.epochs and objective.updates_statistics:
            reestimate_norms([network.model], Feed(network, images))

    def extract(title: str) -> Tensor:
        if network.frozen:
            return feed.outputs().features
        return encode(images, network.snapshot(), network.runtime, title)

    settle_statistics()
    features = extract("Extracting features")
    network.set_head(
        fit_head(features, labels, classes, bias=network.has_bias, label_smoothing=smoothing)
    )
    if not settings.epochs:
        return lambda: features
    fit(network, objective, images, settings, "Training")
    settle_statistics()
    return lambda: extract("Averaging the images")


def _record(
    network: Network, images: ImageSet, extract: Callable[[], Tensor], settings: Training
) -> Averages | None:
    if not settings.averages:
        return None
    averages = None
    if len(images) >= LEAST_IMAGES:
        features = extract().cpu()
        logits = network.head.detached()(features)
        rows = distinct_rows(images, features, logits, network.runtime)
        averages = record_averages(features, logits, rows, settings)
    if averages is None:
        log.info(TOO_FEW)
    return averages
