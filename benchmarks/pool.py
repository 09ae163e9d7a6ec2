"""The benchmark images with their features cached, so that `auto` can be rerun in seconds.

Only the pass over the images is cached; everything after it is the library's own code.
Delete `benchmarks/cache` after changing a source model, a guide or the decoder.
"""

import copy
import functools
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from arfnet_zoo import load, tune_process
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.auto.observing import assemble, model_features
from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.data.files import find_images
from arfnet_zoo.data.images import ImageSet, read_images
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.engine.network import Network
from arfnet_zoo.engine.pixels import pixel_summaries
from arfnet_zoo.guides.features import image_features, name_embeddings
from arfnet_zoo.guides.heads import guide_heads, head_sample
from arfnet_zoo.guides.registry import DEFAULT_GUIDES, GUIDES
from arfnet_zoo.labelling.folder import Observations
from arfnet_zoo.labelling.heads import Head, fit_head
from arfnet_zoo.labelling.spreading import Known
from arfnet_zoo.system.runtime import Runtime, seeded

CACHE = Path(__file__).parent / "cache"
TUNED_ON = {
    "corn_leaves": ("plantvillage", "plantdoc"),
    "cracks": ("concrete", "brickwork"),
    "digits": ("mnist", "usps", "chars74k_street"),
    "potato": ("plantvillage", "pld"),
    "steel_defects": ("neu", "x_sdd"),
    "traffic_signs": ("germany", "belgium"),
}
UNTOUCHED = {"hand_signs": ("massey", "ankara"), "white_cells": ("pbc_barcelona", "bccd")}
SPECIALIST = TUNED_ON | UNTOUCHED
SETS = {"office31": ("amazon", "dslr", "webcam"), "pacs": ("photo", "sketch")} | SPECIALIST

Files = list[Path]


def tasks(sets: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs of domains, each named `set/domain`."""
    return [(f"{name}/{a}", f"{name}/{b}") for name in sets for a, b in permutations(SETS[name], 2)]


def shuffled(items: Sequence[Any], seed: int) -> list[Any]:
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(seed))
    return [items[index] for index in order.tolist()]


def percent_right(logits: Tensor, truth: Tensor) -> float:
    return 100 * (logits.argmax(1) == truth).float().mean().item()


def skewed(files: Files, kind: str, seed: int) -> Files:
    """A third of the classes ("partial"), a "long-tail" down to a twentieth, or else all."""
    classes = shuffled(sorted({file.parent.name for file in files}), seed)
    if kind == "partial":
        return [file for file in files if file.parent.name in classes[: max(len(classes) // 3, 2)]]
    if kind != "long-tail":
        return files
    kept = set()
    for name, share in zip(classes, torch.logspace(0, -1, len(classes), 20).tolist(), strict=True):
        members = shuffled([file for file in files if file.parent.name == name], seed)
        kept.update(members[: max(round(len(members) * share), 1)])
    return [file for file in files if file in kept]


@dataclass(frozen=True)
class Source:
    """A source model: a trunk, the name under which its features are cached, and heads."""

    trunk: Callable[[], nn.Module]
    key: str
    names: list[str]
    head: Head
    guide_heads: dict[str, Head]


class HeadOnly:
    """Stands in for a network where only its head may change, which saves copying a trunk."""

    has_bias = True

    def __init__(self, head: Head) -> None:
        self.head = head

    def copy(self) -> HeadOnly:
        return HeadOnly(self.head)

    def set_head(self, head: Head) -> None:
        self.head = head


class Pool:
    """The images of `root/<set>/<domain>/<class>/`.

    Without `fine_tune`, `auto` never goes beyond the head, and no image is read twice.
    """

    def __init__(self, root: Path, *, fine_tune: bool = False) -> None:
        tune_process()
        CACHE.mkdir(exist_ok=True)
        self.root, self.fine_tune, self.runtime = root, fine_tune, Runtime.detect()
        self._tables: dict[str, dict[str, Tensor]] = {}
        self._pretrained = functools.cache(lambda: load("arfnet50"))
        self.files = functools.cache(self._files)
        self.source = functools.cache(self._source)
        self._names = functools.cache(self._embed_names)

    def truth(self, source: Source, files: Files) -> Tensor:
        return torch.tensor([source.names.index(file.parent.name) for file in files])

    def observe(
        self, source: Source, files: Files, guides: Sequence[str]
    ) -> tuple[Job, Observations]:
        network, images = HeadOnly(source.head), None
        if self.fine_tune:
            network, images = self.network(source), self.images(files)
        job = Job(network, images, source.names, tuple(guides), source.guide_heads)
        return job, self.observations(job, source, files)

    def observations(self, job: Job, source: Source, files: Files) -> Observations:
        """What `observe` would find, for a job whose model has the source's trunk."""
        guides = job.guides
        guided = {name: self.guided(name, files) for name in guides}
        names = {g: self._names(g, tuple(source.names)) for g in guides if GUIDES[g].embed_text}
        pixels = self._cached("pixels", files, lambda x: pixel_summaries(x, self.runtime))
        return assemble(job, self.features(source, files), guided, names, pixels)

    def adapt(
        self,
        source: Source,
        files: Files,
        guides: Sequence[str] = DEFAULT_GUIDES,
        seed: int = 0,
        known: Known | None = None,
        **options: Any,
    ) -> Outcome:
        settings = Auto(**options) if self.fine_tune else Auto(**options, enough_fit=0)
        with seeded(seed):
            job, seen = self.observe(source, files, guides)
            return settings.conclude(replace(job, known=known or Known()), seen)

    def logits(self, source: Source, outcome: Outcome, files: Files) -> tuple[Tensor, Tensor]:
        """Those of the source model, and of the returned one."""
        features, network = self.features(source, files), outcome.network
        before = source.head(features)
        if outcome.evidence.get("fine_tuned_fit", 0) > outcome.evidence.get("head_fit", 1):
            features = model_features(network, self.images(files))
        return before, network.head.detached()(features)

    def accuracy(self, source: Source, outcome: Outcome, files: Files) -> tuple[float, float]:
        """Percent right, before and after."""
        truth = self.truth(source, files)
        return tuple(percent_right(x, truth) for x in self.logits(source, outcome, files))

    def images(self, files: Files) -> ImageSet:
        images = read_images(files, Preprocessing())
        rows = {path: row for row, path in enumerate(images.paths)}
        return images.subset(torch.tensor([rows[file] for file in files]))

    def network(self, source: Source) -> Network:
        model = copy.deepcopy(source.trunk())
        model.reset_classifier(len(source.names))
        model.get_classifier().load_state_dict(vars(source.head))
        return Network(model, Preprocessing(), self.runtime)

    def features(self, source: Source, files: Files) -> Tensor:
        def compute(images: ImageSet) -> Tensor:
            return model_features(Network(source.trunk(), Preprocessing(), self.runtime), images)

        return self._cached(source.key, files, compute)

    def guided(self, name: str, files: Files) -> Tensor:
        return self._cached(name, files, lambda x: image_features(GUIDES[name], x, self.runtime))

    def probed(self, files: Files) -> Source:
        """The model that `train(..., epochs=0)` makes: new heads on the unchanged trunk."""
        names = sorted({file.parent.name for file in files})
        bare = Source(self._pretrained, "trunk", names, None, {})
        labels = self.truth(bare, files)
        head = fit_head(self.features(bare, files), labels, len(names))
        return replace(bare, head=head, guide_heads=self._guide_heads(files, labels, len(names)))

    def _guide_heads(self, files: Files, labels: Tensor, classes: int) -> dict[str, Head]:
        rows = head_sample(labels, classes)
        return {
            name: fit_head(self.guided(name, files)[rows].float(), labels[rows], classes)
            for name in DEFAULT_GUIDES
        }

    def _files(self, domain: str) -> Files:
        """In an order that says nothing of the classes, as the library's does."""
        files = find_images(self.root / domain)
        return sorted(files, key=lambda file: zlib.crc32(self._name(file).encode()))

    def _source(self, domain: str) -> Source:
        name, _, part = domain.partition("/")
        if name == "office31":
            return _as_source(load(f"arfnet50.office31_{part}"), part)
        return self.probed(self.files(domain))

    def _embed_names(self, guide: str, names: tuple[str, ...]) -> Tensor:
        path = CACHE / f"names-{guide}-{zlib.crc32(repr(names).encode())}.pt"
        if not path.exists():
            torch.save(name_embeddings(GUIDES[guide], list(names), self.runtime), path)
        return torch.load(path)

    def _name(self, file: Path) -> str:
        return "/".join(file.parts[-4:])

    def _cached(self, key: str, files: Files, compute: Callable[[ImageSet], Tensor]) -> Tensor:
        path = CACHE / f"{key}.safetensors"
        if key not in self._tables and path.exists():
            with safe_open(path, "pt") as saved:
                names = json.loads(saved.metadata()["names"])
                self._tables[key] = dict(zip(names, saved.get_tensor("rows"), strict=True))
        table = self._tables.setdefault(key, {})
        if missing := [file for file in files if self._name(file) not in table]:
            table.update(zip(map(self._name, missing), compute(self.images(missing)), strict=True))
            rows, names = torch.stack(list(table.values())), json.dumps(list(table))
            save_file({"rows": rows}, draft := path.with_suffix(".draft"), {"names": names})
            draft.replace(path)
        return torch.stack([table[self._name(file)] for file in files])


def _as_source(model: nn.Module, key: str) -> Source:
    layer = model.get_classifier()
    head, names = Head(layer.weight, layer.bias).detached(), model.pretrained_cfg["label_names"]
    return Source(lambda: model, key, list(names), head, guide_heads(model))
