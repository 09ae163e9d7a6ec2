"""Every tunable number of labelling and teaching. `docs/benchmarks.md` has what each is worth."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """How images are given pseudo-labels.

    Attributes:
        blank_spread: A frame whose pixels spread less than this many grey levels is left out.
        copy_similarity: Images this alike, in pixels and features together, count as one.
        stray_distance: Images this many standard deviations further from the rest are not taught.
        dimensions: The size of the space in which images are compared.
        neighbours: How many nearest neighbours each image is linked to, at most.
        link_width: A link fades by a factor of e once its cosine is this far below the typical.
        one_way_weight: The weight of a link that is not mutual, and of every class's free vote.
        sharpness: The spread to which each predictor's logits are scaled.
        least_agreement: Below this, class names are ignored and the source model is kept.
        name_lead: By what cosine class names must fit the images better than neutral names do.
        consistent_agreement: A model this consistent overrules class names that contradict it.
        least_overlap: Names contradict a model that shares fewer labels with them, beyond chance.
        first_shift: The share of each predictor's mean logits that is removed at the start.
        shift: The share of the estimated domain shift that is removed from the logits each round.
        rounds: Rounds of propagation, and steps along the graph in each.
        centroid_weight: The weight of the cosine to each class's centroid.
        evenness: Classes look equally common from this ratio of effective to all classes upwards.
        balance_weight: How strongly classes that look equally common are evened out.
    """

    blank_spread: float = 2.0
    copy_similarity: float = 0.91
    stray_distance: float = 4.0
    dimensions: int = 128
    neighbours: int = 10
    link_width: float = 0.15
    one_way_weight: float = 0.2
    sharpness: float = 2.5
    least_agreement: float = 0.45
    name_lead: float = 0.015
    consistent_agreement: float = 0.7
    least_overlap: float = 0.15
    first_shift: float = 0.1
    shift: float = 0.5
    rounds: int = 5
    centroid_weight: float = 10.0
    evenness: float = 0.75
    balance_weight: float = 4.0


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """How a linear head learns pseudo-labels.

    Attributes:
        protect_absent: Keep the model's skill at classes that the images hardly contain.
        temperature: Softens the scores that are learned beside the labels.
        head_decay: The weight decay when every class has images.
        absent_decay: What is added to it as classes lack them.
        absent_margin: The median margin to which the source head is scaled as classes lack images.
        replay_weight: The weight of the features that are replayed for those classes.
    """

    protect_absent: bool = True
    temperature: float = 8.0
    head_decay: float = 1e-3
    absent_decay: float = 2e-2
    absent_margin: float = 10.0
    replay_weight: float = 16.0


@dataclass(frozen=True, kw_only=True)
class Spreading:
    """How a few given labels are spread over a folder. Without labels these have no effect.

    Attributes:
        label_noise: The variance of a given label around the truth.
        reach: How much of a label passes along each link of the graph.
        label_sharpness: What turns the Gaussian process's mean into scores.
    """

    label_noise: float = 0.05
    reach: float = 0.9
    label_sharpness: float = 8.0
