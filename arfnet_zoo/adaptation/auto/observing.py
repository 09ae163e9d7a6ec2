"""One pass of the model and of each guide over the images."""

import torch
from torch import Tensor

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.engine.network import Network
from arfnet_zoo.engine.pixels import pixel_summaries
from arfnet_zoo.guides.features import image_features, name_cosines, name_embeddings
from arfnet_zoo.guides.registry import GUIDES
from arfnet_zoo.labelling.folder import Observations
from arfnet_zoo.labelling.predictors import Predictor

_BLOCK = 4096


def observe(job: Job) -> Observations:
    runtime, guides = job.source.runtime, {name: GUIDES[name] for name in job.guides}
    for guide in guides.values():  # Any download fails now, not after minutes of work.
        guide.fetch()
    features = model_features(job.source, job.images)
    guided = {name: image_features(guide, job.images, runtime) for name, guide in guides.items()}
    names = {
        name: name_embeddings(guide, job.names, runtime)
        for name, guide in guides.items()
        if guide.embed_text
    }
    return assemble(job, features, guided, names, pixel_summaries(job.images, runtime))


def assemble(
    job: Job, features: Tensor, guided: dict[str, Tensor], names: dict[str, Tensor], pixels: Tensor
) -> Observations:
    """Observations from the features and, by guide, its features and its embedded names."""
    predictors = [Predictor("the model", "model", job.source.head.detached()(features))]
    for name, head in job.guide_heads.items():
        if name in guided:
            logits = torch.cat([head(part.float()) for part in guided[name].split(_BLOCK)])
            predictors.append(Predictor(f"the {GUIDES[name].title} head", "head", logits))
    for name, embeddings in names.items():
        title = f"{GUIDES[name].title}'s reading of the class names"
        predictors.append(Predictor(title, "names", *name_cosines(guided[name], embeddings)))
    return Observations([features, *guided.values()], predictors, pixels[:, 1:], pixels[:, 0])


def model_features(network: Network, images: ImageSet) -> Tensor:
    return encode(images, network.snapshot(), network.runtime, "Running the model").cpu()
