"""A finished job: its record, its check, its report, and handing it over to the user's model."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from torch import Tensor, nn

from arfnet_zoo.adaptation.job import Job, Method, Outcome
from arfnet_zoo.adaptation.preparing import Answers
from arfnet_zoo.guides.heads import set_guide_heads
from arfnet_zoo.inference.evaluating import score
from arfnet_zoo.inference.familiarity import TOO_FEW, distinct_rows, record_averages, set_averages
from arfnet_zoo.labelling.averages import Averages
from arfnet_zoo.models.attachments import attach, attached
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.learned import remember
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.report import Subject, write_report
from arfnet_zoo.system.distributed import broadcast


@dataclass(frozen=True)
class Result:
    job: Job
    outcome: Outcome
    record: Adaptation
    averages: Averages | None

    @classmethod
    def of(cls, job: Job, outcome: Outcome, method: Method, seed: int, started: float) -> Result:
        before, after = broadcast((outcome.before.cpu(), outcome.after.cpu()))
        outcome = replace(outcome, before=before, after=after)
        check_finite(outcome.network.model)
        if outcome.distinct is None and job.familiarity.averages:
            rows = distinct_rows(job.images, outcome.features[0], before, job.source.runtime)
            outcome = replace(outcome, distinct=rows)
        averages = _averages(job, outcome, outcome.features[1], after)
        if job.familiarity.averages and averages is None:
            outcome = outcome.noting(TOO_FEW)
        is_kept = not outcome.network.changes(job.source.model)
        taught = [] if is_kept else [job.images.paths[row] for row in job.known.rows.tolist()]
        remember(outcome.network.model, filter(None, taught))
        previous = getattr(job.source.model, "adaptation", None)
        record = Adaptation(
            method=type(method).__name__.lower(),
            images=len(job.images),
            skipped=len(job.images.skipped),
            changed=int((after.argmax(1) != before.argmax(1)).sum()),
            kept_source=is_kept,
            class_shares=class_shares(after, job.names),
            guides=list(outcome.guides),
            settings={**asdict(method), **asdict(job.familiarity), "seed": seed},
            notes=[*job.images.notes, *outcome.notes],
            evidence=outcome.evidence,
            seconds=round(time.monotonic() - started, 1),
            earlier=previous.history if previous else [],
            labels=len(taught),
        )
        return cls(job, outcome, record, averages)

    def checked(self, truth: Answers) -> Result:
        """With the verdict of these labels. After "worse", the source model is the result."""
        found = score(self.outcome.network.model, truth, against=self.job.source.model)
        check = {
            "images": found.images,
            "before": None if found.is_audit else found.against_accuracy,
            "after": None if found.is_audit else found.accuracy,
            "helped": found.helped,
            "harmed": found.harmed,
            "left_out": found.left_out,
            "verdict": found.verdict,
        }
        record = replace(self.record, check=check)
        if found.verdict != "worse":
            return replace(self, record=record)
        job, outcome = self.job, self.outcome
        shares = class_shares(outcome.before, job.names)
        record = replace(record, kept_source=True, changed=0, class_shares=shares)
        averages = _averages(job, outcome, outcome.features[0], outcome.before)
        return replace(self, record=record, averages=averages)

    def report(self, path: Path, subject: Subject) -> None:
        job, outcome = self.job, self.outcome
        sides = (job.source, outcome.before), (outcome.network, outcome.after)
        write_report(path, self.record, job.images, job.names, *sides, subject, outcome.strays)

    def hand_over(self, model: nn.Module) -> nn.Module:
        """Make the source model, or a copy of it, the result."""
        if not self.record.kept_source:
            adapted = self.outcome.network
            model.load_state_dict(adapted.changes(model), strict=False)
            attach(model, "learned", attached(adapted.model, "learned"))
            # These belong to the weights that they were trained beside.
            attach(model, "examiner", None)
            set_guide_heads(model, {})
        # A kept model's earlier averages still hold, if there were too few images for new ones.
        if self.averages or not self.record.kept_source or not self.job.familiarity.averages:
            set_averages(model, self.averages)
        vars(model)["adaptation"] = self.record
        return model.eval()


def _averages(job: Job, outcome: Outcome, features: Tensor, logits: Tensor) -> Averages | None:
    if outcome.distinct is None or not job.familiarity.averages:
        return None
    return record_averages(features, logits, outcome.distinct, job.familiarity, outcome.strays)


def class_shares(logits: Tensor, names: list[str]) -> dict[str, float]:
    counts = logits.argmax(1).bincount(minlength=len(names)).tolist()
    return {name: count / len(logits) for name, count in zip(names, counts, strict=True) if count}
