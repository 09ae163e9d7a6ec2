"""The files beside a review's output, from which a restart carries on."""

import hashlib
import json
from pathlib import Path

from pydantic import BaseModel

from arfnet_zoo.data.files import existing_folder
from arfnet_zoo.data.labels import clear_answer, read_labels, set_answer
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_file_output

Answers = dict[Path, str | None]


class Plan(BaseModel):
    """What the answers alone do not say. Images go by their paths inside the folder.

    Attributes:
        drawn: The audit's images, which are fixed before its first question.
        drawn_for: A digest of the teaching whose result they test.
        tested: Whether the audit's verdict has been worked out.
    """

    questions: int = 32
    audit: int = 16
    skipped: list[str] = []
    drawn: list[str] = []
    drawn_for: str = ""
    tested: bool = False


class Sheet:
    """One CSV file of answers."""

    def __init__(self, file: Path, names: list[str], folder: Path) -> None:
        self.file, self._names, self._folder = file, names, folder
        check_file_output(file, overwrite=True)
        self.reload()

    def reload(self) -> None:
        found = read_labels(self.file, self._names, self._folder) if self.file.exists() else {}
        self.answers: Answers = dict(found)

    def set(self, path: Path, label: str | None) -> None:
        set_answer(self.file, path, label, self._folder)
        self.answers[path] = label

    def clear(self, path: Path) -> None:
        clear_answer(self.file, path, self._folder)
        del self.answers[path]


class Ledger:
    """The teaching answers, the audit's answers and the plan. None of the files is ever deleted.

    Args:
        settings: Whatever else decides the adapted model, such as its source and the seed.
    """

    def __init__(self, output: Path, names: list[str], folder: Path, settings: object = ()) -> None:
        self.folder = folder = existing_folder(folder).resolve()
        self._settings = settings
        self.teaching = Sheet(output.with_name(f"{output.name}.labels.csv"), names, folder)
        self.audit = Sheet(output.with_name(f"{output.name}.audit.csv"), names, folder)
        self._file = check_file_output(
            output.with_name(f"{output.name}.review.json"), overwrite=True
        )
        try:
            self.plan = (
                Plan(**json.loads(self._file.read_bytes())) if self._file.exists() else Plan()
            )
        except (ValueError, TypeError) as error:
            raise ZooError(
                f"{str(self._file)!r} is not a review's plan; move it away. "
                "The answers are in other files."
            ) from error

    def resize(self, questions: int | None, audit: int | None) -> None:
        """Sizes that are not given stay as they were. An audit keeps the size it was drawn at."""
        if questions is not None:
            self.plan.questions = questions
        if audit is not None and audit != self.plan.audit:
            if self.is_drawn and len(self.lessons) >= self.plan.questions:
                raise ZooError(
                    f"The audit was fixed at {self.plan.audit} questions, and a change would "
                    "spoil the verdict; leave out --audit, or teach more with --questions."
                )
            self.plan.audit = audit

    def update(self, **changes: object) -> None:
        """Change the plan, on the disk first."""
        plan = self.plan.model_copy(update=changes)
        with atomic(self._file) as draft:
            draft.write_text(json.dumps(dict(plan), indent=2), encoding="ascii")
        self.plan = plan

    def name(self, path: Path) -> str:
        inside = path.is_relative_to(self.folder)  # A linked subfolder may lie anywhere.
        return (path.relative_to(self.folder) if inside else path).as_posix()

    def paths(self, names: list[str]) -> list[Path]:
        return [self.folder / name for name in names]

    @property
    def lessons(self) -> Answers:
        """What the model may learn from: never an audited image, even if it is in both files."""
        taught, audited = self.teaching.answers, self.audit.answers
        return {path: label for path, label in taught.items() if path not in audited}

    @property
    def digest(self) -> str:
        lessons = sorted((self.name(path), label) for path, label in self.lessons.items())
        return hashlib.sha256(ascii((lessons, self._settings)).encode()).hexdigest()

    @property
    def is_drawn(self) -> bool:
        """Whether there is an audit of the model that the present answers give."""
        return self.plan.drawn_for == self.digest
