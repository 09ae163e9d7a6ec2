"""What `auto` found, in sentences and figures."""

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.labelling.folder import Distinct
from arfnet_zoo.labelling.predictors import Prior

_REMEDY = "Label a few dozen of them with `arfnet-zoo review`, or with suggest and then labels=."
ONE_LABEL = (
    "Nearly every image gets the same label. Unless the folder does hold one class, the model is "
    f"unreliable on these images. {_REMEDY}"
)
UNRELIABLE = (
    "The model is unreliable on these images: alike images often get different labels, and "
    f"adapting to such labels can do harm. {_REMEDY}"
)
UNCERTAIN = (
    "These images are hard: alike ones often get different labels. Measure the result on some "
    "labelled images before you rely on it."
)


def describe_left_out(images: int, distinct: Distinct, strays: int) -> list[str]:
    counts = {
        "Blank frames were left out": images - len(distinct.rows),
        "Copies and near-copies were counted once": len(distinct.rows) - len(distinct),
        "Images that seem to belong to no class were left out": strays,
    }
    return [f"{what}: {count}." for what, count in counts.items() if count]


def describe_labels(job: Job) -> str:
    strays = int((job.known.classes == len(job.names)).sum())
    left_out = " Images like those marked as none of the classes were not taught." if strays else ""
    return (
        "The given labels were spread to alike images, and the scores were calibrated on "
        f"cross-validated predictions of them.{left_out}"
    )


def describe_prior(prior: Prior) -> list[str]:
    used = [f"{vote.title} {vote.weight:.0%}" for vote in prior.votes if vote.weight]
    notes = [f"The first guess at the labels weighed {', '.join(used)}."] if len(used) > 1 else []
    ignored = (vote for vote in prior.votes if vote.ignored)
    return notes + [f"{vote.title} was not used: {vote.ignored}." for vote in ignored]


def prior_evidence(prior: Prior) -> dict[str, float]:
    evidence = {"source_agreement": prior.votes[0].agreement}
    for vote in prior.votes[1:]:
        evidence |= {f"agreement of {vote.title}": vote.agreement}
        evidence |= {f"weight of {vote.title}": vote.weight}
    return evidence
