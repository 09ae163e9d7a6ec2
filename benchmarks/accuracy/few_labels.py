"""What a few labels are worth. Answers come from the known truth; scores, from a kept-out quarter.

python -m benchmarks.accuracy.few_labels path/to/data [curve] [peers] [robustness] [office31]
"""

import argparse
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from arfnet_zoo.adaptation.auto import Auto
from arfnet_zoo.adaptation.job import Outcome
from arfnet_zoo.guides.registry import DEFAULT_GUIDES
from arfnet_zoo.inference.verdict import sign_test
from arfnet_zoo.labelling.spreading import Known, Spreader
from benchmarks.pool import (
    SPECIALIST,
    TUNED_ON,
    Files,
    Pool,
    Source,
    percent_right,
    shuffled,
    tasks,
)

COUNTS, ROUNDS, SEEDS, AUDIT = (8, 16, 32, 64), 4, (0, 1, 2), 16


@dataclass(frozen=True)
class Trial:
    pool: Pool
    name: str
    source: Source
    files: Files
    kept_out: Files
    seed: int

    def teach(self, count: int, rounds: int = ROUNDS, wrong: float = 0) -> tuple[Outcome, Known]:
        settings, classes = Auto(), len(self.source.names)
        _, seen = self.pool.observe(self.source, self.files, DEFAULT_GUIDES)
        spreader, known = (
            Spreader(*settings.survey(seen, for_labels=True), settings, settings),
            Known(),
        )
        answers = self.pool.truth(self.source, self.files)
        torch.manual_seed(self.seed)
        errors = torch.randint_like(answers, 1, classes) * (torch.rand(len(answers)) < wrong)
        answers = (answers + errors) % classes
        for part in torch.arange(count).tensor_split(rounds):
            asked, _ = spreader.questions(known, torch.arange(0), len(part))
            rows = torch.cat([known.rows, asked]).sort().values
            known = Known(rows, answers[rows])
        return self.pool.adapt(self.source, self.files, seed=self.seed, known=known), known

    def score(self, outcome: Outcome) -> tuple[float, float]:
        return self.pool.accuracy(self.source, outcome, self.kept_out)


def trials(pool: Pool, sets: list[str]) -> list[Trial]:
    found = []
    for start, target in tasks(sets):
        for seed in SEEDS:
            files, name = shuffled(pool.files(target), seed), f"{start} to {target}"
            cut = len(files) // 4
            found.append(Trial(pool, name, pool.source(start), files[cut:], files[:cut], seed))
    return found


def calibration_error(logits: Tensor, truth: Tensor) -> float:
    """Expected calibration error, in ten equal bins."""
    scores, labels = logits.softmax(1).max(1)
    gaps = (10 * scores).long().clamp_max(9).bincount(scores - (labels == truth).float())
    return float(gaps.abs().sum() / len(truth))


def curve(runs: list[Trial], counts: Sequence[int] = COUNTS) -> None:
    for count in counts:
        scores = [trial.score(trial.teach(count)[0]) for trial in runs]
        tuned = [trial.name.partition("/")[0] in TUNED_ON for trial in runs]
        gains = torch.tensor([after - before for before, after in scores])
        apart = [after for (_, after), is_tuned in zip(scores, tuned, strict=True) if not is_tuned]
        before, after = torch.tensor(scores).mean(0).tolist()
        print(
            f"{count} labels: {before:.1f} to {after:.1f}; untouched sets {np.mean(apart):.1f}; "
            f"worst task {gains.view(-1, len(SEEDS)).mean(1).min():+.1f}, run {gains.min():+.1f}",
            flush=True,
        )


def robustness(runs: list[Trial]) -> None:
    at_once = mean(trial.score(trial.teach(32, rounds=1)[0])[1] for trial in runs)
    noisy = mean(trial.score(trial.teach(32, wrong=0.1)[0])[1] for trial in runs)
    print(f"32 labels at once: {at_once:.1f}; with one in ten wrong: {noisy:.1f}", flush=True)
    errors, again, verdicts = [], [], []
    for trial in runs:
        pool, source = trial.pool, trial.source
        outcome, known = trial.teach(32)
        (before, after), truth = trial.score(outcome), pool.truth(source, trial.kept_out)
        errors.append(calibration_error(pool.logits(source, outcome, trial.kept_out)[1], truth))
        taught = replace(source, head=outcome.network.head.detached(), guide_heads={})
        again.append(
            pool.accuracy(taught, pool.adapt(taught, trial.files), trial.kept_out)[1] - after
        )
        if after - before >= 15:
            old, new = outcome.before.argmax(1), outcome.after.argmax(1)
            truth = pool.truth(source, trial.files)
            differ = (old != new).index_fill(0, known.rows, False).nonzero()[:, 0]
            for _ in range(100):
                rows = differ[torch.randperm(len(differ))[:AUDIT]]
                verdicts.append(sign_test(*(int((x == truth)[rows].sum()) for x in (new, old))))
    print(f"Expected calibration error: mean {mean(errors):.3f}, worst run {max(errors):.3f}")
    print(f"Adapting again without labels: mean {mean(again):+.1f}, worst run {min(again):+.1f}")
    print(f"Audits of {AUDIT} that say better: {verdicts.count('better') / len(verdicts):.0%}")


def peers(runs: list[Trial]) -> None:
    """A linear probe on the DINOv2 guide's features, under scikit-activeml's strategies."""
    from skactiveml import pool as strategies
    from skactiveml.classifier import SklearnClassifier

    warnings.simplefilter("ignore")  # Early rounds lack classes.
    for name in ("RandomSampling", "UncertaintySampling", "Badge", "CoreSet", "TypiClust"):
        scores = {count: [] for count in COUNTS}
        for trial in runs:
            x, unseen = (
                trial.pool.guided("dinov2", f).float() for f in (trial.files, trial.kept_out)
            )
            scale = (x - x.mean(0)).norm(dim=1).mean()
            x, unseen = (((part - x.mean(0)) / scale).numpy() for part in (x, unseen))
            truth, unseen_truth = (
                trial.pool.truth(trial.source, f) for f in (trial.files, trial.kept_out)
            )
            probe = SklearnClassifier(
                LogisticRegression(C=100), classes=range(len(trial.source.names)), random_state=0
            )
            options = {"method": "margin_sampling"} if name == "UncertaintySampling" else {}
            strategy = getattr(strategies, name)(random_state=trial.seed, **options)
            extra = {"clf": probe} if name in ("UncertaintySampling", "Badge") else {}
            y = np.full(len(x), np.nan)
            for count in range(8, max(COUNTS) + 1, 8):
                asked = strategy.query(x, y, batch_size=8, **extra)
                y[asked] = truth.numpy()[asked]
                if count in COUNTS:
                    guesses = torch.tensor(probe.fit(x, y).predict_proba(unseen))
                    scores[count].append(percent_right(guesses, unseen_truth))
        print(name, *(f"{count}: {mean(found):.1f}" for count, found in scores.items()), flush=True)


def office31(pool: Pool) -> None:
    scores = []
    for start, target in tasks(["office31"]):
        trial = Trial(pool, target, pool.source(start), pool.files(target), [], 0)
        outcome, known = trial.teach(round(len(trial.files) / 20))
        rest = [file for row, file in enumerate(trial.files) if row not in known.rows]
        scores.append([pool.accuracy(trial.source, outcome, f)[1] for f in (trial.files, rest)])
    whole, rest = torch.tensor(scores).mean(0).tolist()
    print(f"Office-31 with 5% labelled: {whole:.2f}; on the unlabelled images alone {rest:.2f}")


if __name__ == "__main__":
    studies = {"curve": curve, "peers": peers, "robustness": robustness}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("studies", nargs="+", choices=[*studies, "office31"])
    parser.add_argument("--sets", nargs="+", choices=SPECIALIST, default=list(SPECIALIST))
    parser.add_argument("--counts", nargs="+", type=int, default=COUNTS, help="for the curve")
    args = parser.parse_args()
    studies["curve"] = partial(curve, counts=args.counts)
    shared = Pool(args.root)
    for study in args.studies:
        studies[study](trials(shared, args.sets)) if study in studies else office31(shared)
