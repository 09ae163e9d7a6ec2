"""`arfnet-zoo review`."""

from pathlib import Path
from typing import Annotated

from torch import nn
from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.adaptation.study import Study
from arfnet_zoo.cli import options
from arfnet_zoo.cli.outputs import check_output, check_report, report_draft
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.models.metadata import class_names
from arfnet_zoo.report import Subject, advise
from arfnet_zoo.system.outputs import report_beside
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.settings import with_options

_MORE_QUESTIONS = 32


def command(
    model: options.Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="Unlabelled images, at any depth.")],
    output: options.ModelOutput,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    questions: Annotated[
        int | None, Option(min=1, help="Answers to learn from. [default: as last time, or 32]")
    ] = None,
    audit: Annotated[
        int | None, Option(min=0, help="Answers to test with. [default: as last time, or 16]")
    ] = None,
    guides: options.Guides = None,
    classes: options.Classes = None,
    averages: options.Averages = True,
    false_alarms: options.FalseAlarms = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Label a few images in a browser, adapt the model with them, and test the result."""
    from arfnet_zoo.review.ledger import Answers, Ledger
    from arfnet_zoo.review.loop import Result, Review
    from arfnet_zoo.review.running import conduct
    from arfnet_zoo.serve.listening import bind

    path = check_output(output, model, overwrite)
    report = check_report(report_beside(path), overwrite, "give a subfolder as the output")
    chosen = options.guide_names(guides)
    familiarity = with_options(Familiarity(averages=averages), {"false_alarms": false_alarms})

    def finish(adapted: nn.Module, answers: Answers) -> Result:
        more = [f"--questions={len(ledger.lessons) + _MORE_QUESTIONS}", "--overwrite"]
        given = {"guides": guides, "false-alarms": false_alarms, "seed": seed}
        more += [f"--{name}={value}" for name, value in given.items() if value]
        more += [] if averages else ["--no-averages"]
        subject = Subject(model, folder, str(output), classes, tuple(more))
        with report_draft(report, overwrite) as draft:
            kept = study.conclude(adapted, answers, report=draft, output=str(output))
            arfnet_zoo.save(kept, output, overwrite=overwrite)
        record = vars(kept)["adaptation"]
        files = [f"Saved in {output}", f"Report: {report}", f"Labels: {ledger.teaching.file}"]
        print(record, *files, sep="\n", flush=True)
        return Result(
            record.verdict, record.verdict_sentence, advise(record.verdict, subject), files
        )

    with bind("127.0.0.1", port) as listener, arfnet_zoo.resumable(output):
        source = arfnet_zoo.load(model, classes=classes)
        identity = saved.resolve() if (saved := model_path(model)) else model
        ledger = Ledger(path, class_names(source), folder, (identity, chosen, seed))
        ledger.resize(questions, audit)
        study = Study(source, folder, guides=chosen, seed=seed, familiarity=familiarity)
        log.info(
            "Answers go to %s. To carry on after a stop, run this again.", ledger.teaching.file
        )
        conduct(Review(study, ledger, finish), listener)
