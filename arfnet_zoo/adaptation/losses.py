"""The losses of the published methods, as pure functions of tensors."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    """`[B]` entropies, in nats, of `[B, K]` logits."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def information_maximisation(logits: Tensor) -> Tensor:
    """ARFNet Eq. 7 on `[B, K]` logits: the mean entropy, less the entropy of the mean."""
    log_totals = logits.log_softmax(1).logsumexp(0, keepdim=True)
    return entropy(logits).mean() - entropy(log_totals)[0]


def self_distillation(logits: Tensor, stage_logits: Sequence[Tensor]) -> Tensor:
    """ARFNet Eq. 6 on `[B, K]` logits: the sum over stages of KL(final || stage).

    The final distribution is the teacher, so it gets no gradient.
    """
    final = logits.detach().log_softmax(1)
    terms = (
        F.kl_div(stage.log_softmax(1), final, reduction="batchmean", log_target=True)
        for stage in stage_logits
    )
    return sum(terms, logits.new_zeros(()))


def global_local_contrast(
    local: Tensor, whole: Tensor, bank: Tensor, is_negative: Tensor, temperature: float
) -> Tensor:
    """ARFNet Eq. 3 on unit-length features, with the positive in the denominator too.

    `local` and `whole` are the `[B, D]` anchors and positives. An anchor's negatives are both views
    of those images in the `[2, N, D]` bank that its row of the `[B, N]` mask selects.
    """
    positive = (local * whole).sum(1, keepdim=True)
    negatives = torch.einsum("bd,vnd->bvn", local, bank).where(is_negative[:, None], -torch.inf)
    scores = torch.cat([positive, negatives.flatten(1)], 1) / temperature
    return -scores.log_softmax(1)[:, 0].mean()


def mutual_information(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """The information, in nats, that two models' `[B, K]` predictions share over a batch."""
    joint = logits.softmax(1).T @ teacher_logits.softmax(1) / len(logits)
    independent = joint.sum(1, keepdim=True) * joint.sum(0)
    return (joint * (joint.clamp_min(1e-12).log() - independent.clamp_min(1e-24).log())).sum()


def correlation_consistency(features: Tensor, closeness: Tensor, own_closeness: Tensor) -> Tensor:
    """CIN Eq. 7 to 9 as a mean over the `[B, B]` pairs of a batch.

    The examiner's correlation is the chance that an image is closer to the anchor than the anchor's
    own augmented view, whose closeness is `own_closeness` (`[B]`). That is a half for an equally
    close image, so it is doubled and capped. The network's is the cosine of its `[B, D]` features,
    with negative values raised to zero. Both then run from 0 to 1.
    """
    examined = (2 * (closeness - own_closeness[:, None]).sigmoid()).clamp(max=1)
    directions = F.normalize(features, dim=1)
    return F.mse_loss((directions @ directions.T).clamp_min(0), examined)


def attention_consistency(weights: Tensor, examiner_weights: Tensor) -> Tensor:
    """CIN Eq. 10 as a mean over the two networks' `[B, C]` attention weights."""
    return F.mse_loss(weights, examiner_weights)
