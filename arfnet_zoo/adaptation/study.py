"""A folder that is read once, and can then be asked about and adapted to many times."""

import copy
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from arfnet_zoo.adaptation.api import method_settings, subject_of
from arfnet_zoo.adaptation.auditing import Difference, draw_audit
from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.auto.observing import observe
from arfnet_zoo.adaptation.preparing import Answers, adaptable_names, known_of, prepare
from arfnet_zoo.adaptation.result import Result
from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.joining import rows_by_path
from arfnet_zoo.data.locating import canonical
from arfnet_zoo.engine import resuming
from arfnet_zoo.inference.predicting import Prediction
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.labelling.spreading import Spreader
from arfnet_zoo.models.metadata import unwrapped
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.runtime import seeded

_LIKELIEST = 9


class Study:
    """The model and the guides run when it is made. The model itself is never changed.

    Args:
        answers: Labels given so far. Any of their images that lie elsewhere are read too.
    """

    def __init__(
        self,
        model: nn.Module,
        folder: PathLike | list[Path],
        guides: Sequence[str] | None = None,
        seed: int = 0,
        answers: Answers | None = None,
        familiarity: Familiarity = Familiarity(),  # noqa: B008
    ) -> None:
        self._model, self._seed, self._method = unwrapped(model), seed, Auto()
        self._subject = subject_of(self._model, folder)
        self.names = adaptable_names(self._model)
        _, chosen = method_settings("auto", guides)
        self._job = prepare(
            self._model, folder, self.names, answers or {}, self._method, chosen, seed, familiarity
        )
        self._rows = rows_by_path(self._job.images)
        self.paths = [canonical(path) for path in self._job.images.paths if path]
        with seeded(seed):
            self._seen = observe(self._job)
        if not (surveyed := self._method.survey(self._seen, for_labels=True)):
            raise ZooError("There are not two distinct images to choose between; add more.")
        self._spreader = Spreader(*surveyed, self._method, self._method)

    def suggest(
        self, answers: Answers, count: int, passed_over: Iterable[Path] = ()
    ) -> list[Prediction]:
        """The images most worth labelling next, each with its likeliest classes so far."""
        skipped = [self._rows[path] for path in passed_over if path in self._rows]
        rows, probabilities = self._spreader.questions(
            known_of(answers, self._rows, self.names), torch.tensor(skipped).long(), count
        )
        scores, classes = probabilities.topk(min(_LIKELIEST, len(self.names)))
        tops = [
            [(self.names[index], score) for index, score in zip(*pair, strict=True)]
            for pair in zip(classes.tolist(), scores.tolist(), strict=True)
        ]
        return [
            Prediction(self.paths[row], *top[0], top)
            for row, top in zip(rows.tolist(), tops, strict=True)
        ]

    def adapted(self, answers: Answers) -> nn.Module:
        """A copy of the model, adapted with these labels."""
        started, job = time.monotonic(), self._job
        job = replace(job, known=known_of(answers, self._rows, self.names))
        # A step saved under other answers must not be picked up.
        with seeded(self._seed), resuming.suspended():
            outcome = self._method.conclude(job, self._seen)
            self._result = Result.of(job, outcome, self._method, self._seed, started)
        return self._result.hand_over(copy.deepcopy(self._model))

    def audit(self, adapted: nn.Module, answers: Answers, count: int) -> list[Difference]:
        """Random images, other than the answered, on which the last `adapted` model differs."""
        outcome = self._result.outcome
        before, after = (logits.argmax(1).tolist() for logits in (outcome.before, outcome.after))
        differences = [
            Difference(path, self.names[before[row]], self.names[after[row]])
            for path, row in self._rows.items()
            if before[row] != after[row]
        ]
        return draw_audit(differences, [adapted], answers, count, self._seed)

    def conclude(
        self,
        adapted: nn.Module,
        answers: Answers,
        report: Path | None = None,
        output: str | None = None,
    ) -> nn.Module:
        """The last `adapted` model with the audit's verdict, or the source after "worse"."""
        with seeded(self._seed):
            result = self._result.checked(answers) if any(answers.values()) else self._result
            if report:
                result.report(report, replace(self._subject, output=output))
        return result.hand_over(copy.deepcopy(self._model))
