"""What the model and the guides say about the images, and how far each can be trusted."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.adaptation.auto.graph import Graph, joint_space
from arfnet_zoo.guides.registry import name_cosines

_CLIP_AGREEMENT = (0.4, 0.55)
_CREDIBLE_SOURCE = 0.7
_LEAST_OVERLAP = 0.15
_MANY_NAMES, _SURPLUS = 200, 5
_CALIBRATION_ROWS = 4096


@dataclass(frozen=True)
class Observations:
    """One pass over the images: `[N, K]` logits, and `[N, D]` features of the model and guides.

    `names` holds CLIP's embeddings of the K class names, then of `NEUTRAL_NAMES`.
    """

    logits: Tensor
    features: Tensor
    guides: dict[str, Tensor]
    names: Tensor | None = None

    def points(self) -> Tensor:
        """Every feature set in one space. The model's own counts for less beside a guide's."""
        parts = [(self.features, 0.5, True)]
        parts += [(part, 1.0, name != "dinov2") for name, part in self.guides.items()]
        return joint_space(parts)


@dataclass(frozen=True)
class Opinion:
    """Calibrated `[N, K]` log-probabilities, with how they were arrived at."""

    log_probabilities: Tensor
    source_agreement: float
    agreement: float
    clip_weight: float = 0.0
    clip_agreement: float | None = None
    note: str | None = None


def ramp(value: float, low: float, high: float) -> float:
    """0 below `low`, 1 above `high`, and linear between."""
    return min(max((value - low) / (high - low), 0.0), 1.0)


def weigh(seen: Observations, judge: Graph) -> Opinion:
    """Combine the source model with CLIP's reading of the class names.

    A predictor is trusted as far as it gives alike images the same label. Only raw predictions
    are judged so, since smoothing raises that agreement whether or not it is right.
    """
    source = calibrate(seen.logits, judge)
    labels = source.argmax(1)
    trust = judge.agreement(labels)
    alone = Opinion(source.log_softmax(1), trust, trust)
    if seen.names is None:
        return alone

    def without_names(reason: str) -> Opinion:
        return replace(alone, note=f"The class names were not used: {reason}.")

    if (cosines := name_cosines(seen.guides["clip"], seen.names)) is None:
        return without_names("CLIP does not see them in the images")
    clip_labels = cosines.argmax(1)
    clip_trust = judge.agreement(clip_labels)
    if trust > _CREDIBLE_SOURCE and _overlap(labels, clip_labels, source.shape[1]) < _LEAST_OVERLAP:
        return without_names("they contradict the model's outputs")
    odds = (_odds(clip_trust) / _odds(trust)) ** 2 / 2
    if not (weight := odds / (1 + odds) * ramp(clip_trust, *_CLIP_AGREEMENT)):
        return without_names("CLIP's labels for them are erratic")
    if source.shape[1] >= max(_MANY_NAMES, _SURPLUS * len(clip_labels.unique())):
        # Among so many spare names, CLIP often settles on a wrong one that is nearly right.
        weight = min(weight, 0.5)
    joint = torch.lerp(source, calibrate(cosines, judge), weight)
    note = f"CLIP's reading of the class names got {weight:.0%} of the say, and the model the rest."
    agreement = judge.agreement(joint.argmax(1))
    return Opinion(joint.log_softmax(1), trust, agreement, weight, clip_trust, note)


def calibrate(logits: Tensor, judge: Graph) -> Tensor:
    """Rescale `[N, K]` logits to the sharpness at which they best predict neighbours' labels."""
    logits = logits / logits.std(1).mean().clamp_min(1e-9)
    votes = judge.votes(F.one_hot(logits.argmax(1), logits.shape[1]).float())
    rows = slice(_CALIBRATION_ROWS)
    scales = torch.logspace(-1, 1.3, 24)
    losses = torch.stack([F.cross_entropy(logits[rows] * scale, votes[rows]) for scale in scales])
    return logits * scales[losses.argmin()]


def _odds(agreement: float) -> float:
    bounded = min(max(agreement, 0.01), 0.99)
    return bounded / (1 - bounded)


def _overlap(first: Tensor, second: Tensor, classes: int) -> float:
    """How often two labellings coincide, beyond one time in `classes`."""
    return (float((first == second).float().mean()) - 1 / classes) / (1 - 1 / classes)
