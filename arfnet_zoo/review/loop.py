"""The state of a review: teach, learn, audit, and give the verdict."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from torch import nn

from arfnet_zoo.adaptation.study import Study
from arfnet_zoo.report import Advice
from arfnet_zoo.review.ledger import Answers, Ledger, Sheet
from arfnet_zoo.system.errors import ZooError, explain_full_gpu, listing
from arfnet_zoo.system.terminal import printable

# The user is asked in "teaching" and "auditing", and may still undo in "taught" and "audited".
Phase = Literal["teaching", "taught", "learning", "auditing", "audited", "saving", "done"]


class OutOfTurnError(ZooError):
    """A request was meant for a state that has passed, as one from a second tab may be."""

    def __init__(self) -> None:
        super().__init__("The review had moved on, perhaps in another tab. This is where it is.")


@dataclass(frozen=True)
class Question:
    path: Path
    likeliest: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """What the last page says."""

    verdict: str
    sentence: str
    advice: Advice
    files: list[str]


class Review:
    """Any thread may answer and ask for the state, while one runs `work`.

    Args:
        finish: Tests the adapted model on the audit's answers, and saves what is to be kept.
    """

    def __init__(
        self, study: Study, ledger: Ledger, finish: Callable[[nn.Module, Answers], Result]
    ) -> None:
        self.study, self._ledger, self._finish = study, ledger, finish
        self._numbers = {path: number for number, path in enumerate(study.paths)}
        self._changed = threading.Condition()
        self._adapted: nn.Module | None = None
        self._phase: Phase = "teaching"
        self._question: Question | None = None
        self._problem: str | None = None
        self._result: Result | None = None
        self._history = list(ledger.lessons)
        if strays := [path for path in self._history if path not in self._numbers]:
            raise ZooError(
                f"{str(ledger.teaching.file)!r} labels {listing(strays, 2)}, not among the images "
                f"read from {str(ledger.folder)!r}; remove such rows, or choose another output."
            )
        ledger.update()  # The sizes are on the disk before the first question.
        self._ask()
        if self._phase == "taught" and ledger.is_drawn:
            self._phase = "learning"

    def state(self) -> dict[str, Any]:
        with self._changed:
            plan, question, last = self._ledger.plan, self._question, self._last()
            if self._adapted is None:
                done, total = len(self._ledger.lessons), plan.questions
            else:
                done, total = len(self._drawn()) - len(self._unaudited()), len(self._drawn())
            return {
                "phase": self._phase,
                "done": done,
                "total": total,
                "question": question
                and {
                    "image": self._numbers[question.path],
                    "name": printable(self._ledger.name(question.path)),
                    "likeliest": question.likeliest,
                },
                "last": last
                and {
                    "image": self._numbers[last],
                    "label": self._sheet.answers.get(last),
                    "skipped": last not in self._sheet.answers,
                },
                "problem": self._problem,
                "result": self._result,
            }

    def answer(self, image: int, label: str | None) -> None:
        """`None` means none of the classes."""
        if label is not None and label not in self.study.names:
            raise ZooError(f"The model has no class {label!r}; reload the page.")
        with self._changed:
            path = self._asked(image)
            self._sheet.set(path, label)
            self._history.append(path)
            self._ask()

    def skip(self, image: int) -> None:
        with self._changed:
            path, ledger = self._asked(image), self._ledger
            ledger.update(skipped=[*ledger.plan.skipped, ledger.name(path)])
            self._history.append(path)
            self._ask()

    def undo(self, image: int) -> None:
        """Take back the last answer or skip of this phase, and ask about its image again."""
        with self._changed:
            path, ledger = self._last(), self._ledger
            if path is None or self._numbers[path] != image:
                raise OutOfTurnError
            if path in self._sheet.answers:
                self._sheet.clear(path)
            else:
                ledger.update(skipped=[n for n in ledger.plan.skipped if n != ledger.name(path)])
            self._history.pop()
            self._ask(path)

    def proceed(self, phase: str) -> None:
        """Leave the pause at the end of the teaching or of the audit."""
        with self._changed:
            if phase != self._phase or phase not in ("taught", "audited"):
                raise OutOfTurnError
            if phase == "audited":
                self._ledger.update(tested=True)
            self._phase, self._problem = "learning" if phase == "taught" else "saving", None
            self._changed.notify()

    def work(self, seconds: float) -> bool:
        """Do a slow step if one falls due within `seconds`, and say whether the review is over."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._phase in ("learning", "saving"), seconds):
                return self._phase == "done"
        try:
            with explain_full_gpu():
                if self._adapted is None:
                    self._learn()
                else:
                    self._save(self._adapted)
        except (ZooError, OSError) as error:  # The user can put it right, and try again.
            with self._changed:
                self._ask()
                self._problem = printable(str(error))
        return self._phase == "done"

    def _learn(self) -> None:
        ledger = self._ledger
        ledger.teaching.reload()  # A mistake may have been corrected in the file.
        adapted = self.study.adapted(ledger.lessons)
        if not ledger.is_drawn:
            # An earlier audit's images are spent: more teaching is tested on fresh ones.
            excluded = ledger.lessons | dict.fromkeys(self._passed_over())
            drawn = self.study.audit(adapted, excluded, ledger.plan.audit)
            names = [ledger.name(difference.path) for difference in drawn]
            ledger.update(drawn=names, drawn_for=ledger.digest, tested=False)
        with self._changed:
            self._adapted = adapted
            self._history = [path for path in self._drawn() if path not in self._unaudited()]
            self._ask()
            if not self._drawn() or (self._phase == "audited" and ledger.plan.tested):
                self._phase = "saving"

    def _save(self, adapted: nn.Module) -> None:
        self._ledger.audit.reload()
        answers = self._ledger.audit.answers
        result = self._finish(adapted, {p: answers[p] for p in self._drawn() if p in answers})
        with self._changed:
            self._phase, self._result = "done", result

    def _ask(self, again: Path | None = None) -> None:
        """Set the next question, and the phase that goes with it."""
        ledger, self._problem, self._question = self._ledger, None, None
        if self._adapted is not None:
            self._question = next(map(Question, self._unaudited()), None)
            self._phase = "auditing" if self._question else "audited"
            return
        if again or len(ledger.lessons) < ledger.plan.questions:
            others = [p for p in self.study.paths if p != again] if again else self._passed_over()
            for asked in self.study.suggest(ledger.lessons, 1, passed_over=others):
                assert asked.path
                self._question = Question(asked.path, [name for name, _ in asked.top])
        self._phase = "teaching" if self._question else "taught"

    def _asked(self, image: int) -> Path:
        if self._question is None or self._numbers[self._question.path] != image:
            raise OutOfTurnError
        return self._question.path

    def _last(self) -> Path | None:
        """What undo would take back."""
        tested = self._adapted is not None and self._ledger.plan.tested
        is_open = not tested and self._phase not in ("learning", "saving", "done")
        return self._history[-1] if self._history and is_open else None

    @property
    def _sheet(self) -> Sheet:
        return self._ledger.teaching if self._adapted is None else self._ledger.audit

    def _drawn(self) -> list[Path]:
        return [p for p in self._ledger.paths(self._ledger.plan.drawn) if p in self._numbers]

    def _unaudited(self) -> list[Path]:
        settled = set(self._passed_over())
        return [path for path in self._drawn() if path not in settled]

    def _passed_over(self) -> list[Path]:
        return [*self._ledger.paths(self._ledger.plan.skipped), *self._ledger.audit.answers]
