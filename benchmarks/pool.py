"""The benchmark images with their features cached, so that `auto` can be rerun in seconds.

Only the pass over the images is cached; everything after it is the library's own code.
Delete `benchmarks/cache` after changing a source model, a guide or the decoder.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from arfnet_zoo import class_names, load, save
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.auto.evidence import Observations
from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.data.files import find_images
from arfnet_zoo.data.images import ImageSet, read_images
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.engine.network import Network
from arfnet_zoo.guides.registry import GUIDES, NEUTRAL_NAMES
from arfnet_zoo.labelling.heads import fit_head
from arfnet_zoo.system.runtime import Runtime, seeded
from arfnet_zoo.training.api import Training, train_on

CACHE = Path(__file__).parent / "cache"
SETS = {
    "office31": ("amazon", "dslr", "webcam"),
    "pacs": ("photo", "sketch"),
    "potato": ("plantvillage", "pld"),
}
SET_OF = {domain: name for name, domains in SETS.items() for domain in domains}
TASKS = [(a, b) for domains in SETS.values() for a in domains for b in domains if a != b]


@dataclass(frozen=True)
class Source:
    """A source model, and the name under which its features are cached."""

    model: nn.Module
    features_key: str


@dataclass(frozen=True)
class Run:
    """A finished adaptation, which can be scored on any rows of the pool."""

    pool: "Pool"
    source: Source
    job: Job

    def accuracy(self, rows: Tensor) -> tuple[float, float]:
        """Percent right, before and after."""
        network = self.job.network
        features = self.pool.features(self.source, rows)
        with torch.no_grad():
            before = self.source.model.get_classifier()(features)
        if any(not key.startswith("fc.") for key in network.changes(self.source.model)):
            features = self.pool.encode(network, self.pool.images.subset(rows))
        after, truth = network.head.detached()(features), self.pool.labels[rows]
        return tuple(100 * (x.argmax(1) == truth).float().mean().item() for x in (before, after))


class Pool:
    """Every image of `root/<set>/<domain>/<class>/`, addressed by row."""

    def __init__(self, root: Path) -> None:
        self.runtime = Runtime.detect()
        files = [
            path for domain, name in SET_OF.items() for path in find_images(root / name / domain)
        ]
        self.images = read_images(files, Preprocessing())
        domains = [path.parent.parent.name for path in self.images.paths]
        self.rows = {d: torch.tensor([i for i, x in enumerate(domains) if x == d]) for d in SET_OF}
        self.names = {
            d: sorted(p.name for p in (root / s / d).iterdir()) for d, s in SET_OF.items()
        }
        pairs = zip(domains, self.images.paths, strict=True)
        self.labels = torch.tensor([self.names[d].index(path.parent.name) for d, path in pairs])
        self.source = functools.cache(self._source)
        self._embeddings = functools.cache(
            lambda names: GUIDES["clip"].name_embeddings(list(names), self.runtime)
        )
        CACHE.mkdir(exist_ok=True)

    def adapt(self, source: Source, rows: Tensor, guides: tuple[str, ...], seed: int) -> Run:
        rows, names = rows.sort().values, class_names(source.model)
        features = self.features(source, rows)
        guided = {
            name: self._cached(
                name, rows, functools.partial(GUIDES[name].features, runtime=self.runtime)
            )
            for name in guides
        }
        embeddings = self._embeddings((*names, *NEUTRAL_NAMES)) if "clip" in guides else None
        job = Job(self.network(source), self.images.subset(rows), names, guides)
        seen = Observations(job.network.head.detached()(features), features, guided, embeddings)
        with seeded(seed):
            Auto().conclude(job, seen)
        return Run(self, source, job)

    def network(self, source: Source) -> Network:
        return Network(source.model, self.images.preprocessing, self.runtime)

    def encode(self, network: Network, images: ImageSet) -> Tensor:
        return encode(images, network.snapshot(), self.runtime, "Features").cpu()

    def features(self, source: Source, rows: Tensor) -> Tensor:
        return self._cached(
            source.features_key, rows, lambda x: self.encode(self.network(source), x)
        )

    def trained(self, key: str, domain: str, rows: Tensor) -> Source:
        """The model that `train` makes of these rows with its defaults."""
        folder = CACHE / "sources" / key
        if not folder.exists():
            images, names = self.images.subset(rows.sort().values), self.names[domain]
            labels = self.labels[rows.sort().values]
            save(train_on(load("arfnet50"), images, labels, names, Training(), seed=0), folder)
        return Source(load(folder), key)

    def probed(self, domain: str, rows: Tensor) -> Source:
        """The model that `train(..., epochs=0)` makes: a new head on the unchanged trunk."""
        names = self.names[domain]
        features = self.features(Source(load("arfnet50"), "trunk"), rows)
        head = fit_head(features, torch.eye(len(names))[self.labels[rows]])
        model = load("arfnet50")
        model.reset_classifier(len(names))
        model.get_classifier().load_state_dict(vars(head))
        model.pretrained_cfg["label_names"] = names
        return Source(model, "trunk")

    def _source(self, domain: str) -> Source:
        if SET_OF[domain] == "office31":
            return Source(load(f"arfnet50.office31_{domain}"), domain)
        return self.trained(domain, domain, self.rows[domain])

    def _cached(self, key: str, rows: Tensor, compute: Callable[[ImageSet], Tensor]) -> Tensor:
        path = CACHE / f"{key}.safetensors"
        table = load_file(path)["features"] if path.exists() else None
        missing = rows if table is None else rows[table[rows, 0].isnan()]
        if len(missing):
            fresh = compute(self.images.subset(missing))
            blank = torch.full((len(self.images), fresh.shape[1]), torch.nan)
            table = (blank if table is None else table).index_copy(0, missing, fresh)
            save_file({"features": table}, path)
        return table[rows]
