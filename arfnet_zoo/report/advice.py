"""What a verdict means, and the commands to run next."""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Subject:
    """What was adapted, as the user would name it in a command.

    Attributes:
        model: The source model's name or folder.
        folder: The images' folder; `None` if they came from a list or a loader.
        output: Where the returned model is saved, if that is known.
        classes: The `--classes` that the source model was loaded with.
        more_teaching: After a review, the options that make it ask further questions.
    """

    model: str = ""
    folder: Path | None = None
    output: str | None = None
    classes: str | None = None
    more_teaching: tuple[str, ...] = ()


@dataclass(frozen=True)
class Advice:
    """`steps` pairs a sentence with the command that does it."""

    headline: str
    steps: list[tuple[str, str]]


_HEADLINES = {
    "better": "The adapted model is better",
    "worse": "Adapting made it worse, so your original model was kept",
    "unclear": "It is unclear whether the adapted model is better",
    "unmeasured": "The adapted model has not been checked yet",
    "unchanged": "Nothing changed: your original model was kept",
}


def advise(verdict: str, subject: Subject) -> Advice:
    source = _argument(subject.model or "SOURCE_MODEL")
    folder = _argument(str(subject.folder or "IMAGE_FOLDER"))
    saved = _argument(subject.output or "SAVED_MODEL")
    stem = Path(os.path.abspath(saved)).name
    classes = [f"--classes={subject.classes}"] if subject.classes else []
    if verdict == "better":
        predict = _command("predict", saved, folder, "-o", f"./{stem}.predictions.csv")
        steps = [("Use it to label every image:", predict)]
    elif subject.more_teaching and verdict != "unmeasured":
        review = _command("review", source, folder, "-o", saved, *classes, *subject.more_teaching)
        steps = [("Teach it some more. Your answers so far are kept:", review)]
    elif verdict in ("worse", "unchanged"):
        review = _command("review", saved, folder, "-o", f"./{stem}-taught")
        steps = [("Teach it by labelling some images in your browser:", review)]
    else:
        table = f"./{stem}.check.csv"
        against = ["--against", source, *classes]
        steps = [
            (
                "To find out, list some images on which the two models disagree:",
                _command("suggest", saved, folder, *against, "-n", "32", "-o", table),
            ),
            (
                "Type each image's class in that file's label column, then compare the models:",
                _command("evaluate", saved, table, *against),
            ),
        ]
    return Advice(_HEADLINES[verdict], steps)


def _argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _command(*arguments: str) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["arfnet-zoo", *arguments])
