"""The account of an adaptation that travels with the model."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arfnet_zoo.system.terminal import printable

_SHARES_SHOWN = 8
_FINDINGS = {
    "better": "which is too one-sided to be chance",
    "worse": "which is too one-sided to be chance, so the source model was kept",
    "unclear": "which could be chance",
}
_UNCHECKED = {
    "unmeasured": "Accuracy was not measured: that takes labelled images (--check, or evaluate).",
    "unchanged": "The model gives the same answers as before.",
}


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` did and the evidence for it. `str()` gives it in plain words.

    It is saved and published with the model, so it holds no file names.

    Attributes:
        changed: How many of the images the adapted model labels differently.
        kept_source: Whether the model's weights were left as they came.
        class_shares: The share of the images that the returned model gives to each class.
        notes: What was chosen and why, a sentence each.
        evidence: Figures measured without labels. None of them is an accuracy.
        check: On the labelled check images, if any: how many (`images`), the accuracy `before` and
            `after`, how many adaptation `helped` and `harmed`, how many were `left_out` because
            they had been learned from, and the `verdict`. After "worse", `after` is the rejected
            model's. An audit has no accuracies, since its images are no fair sample.
        labels: How many given labels were learned from.
        earlier: The adaptations that the model had been through before this one, oldest first.
    """

    method: str
    images: int
    skipped: int
    changed: int
    kept_source: bool
    class_shares: dict[str, float]
    guides: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, float] = field(default_factory=dict)
    check: dict[str, Any] | None = None
    seconds: float = field(default=0.0, compare=False)
    earlier: list[Adaptation] = field(default_factory=list)
    labels: int = 0

    def __post_init__(self) -> None:
        # A saved config holds them as dicts.
        earlier = [Adaptation(**past) if isinstance(past, dict) else past for past in self.earlier]
        object.__setattr__(self, "earlier", earlier)

    @property
    def verdict(self) -> str:
        """The check's "better", "worse" or "unclear"; else "unmeasured", or "unchanged" if kept."""
        checked = self.check.get("verdict", "unclear") if self.check else "unmeasured"
        return "unchanged" if self.kept_source and checked != "worse" else checked

    @property
    def verdict_sentence(self) -> str:
        if self.verdict not in _FINDINGS:
            return _UNCHECKED[self.verdict]
        check = self.check or {}
        if "helped" not in check:
            return "Its accuracy was measured, but not tested against the source model's."
        counts = f"it put {check['helped']} right and {check['harmed']} wrong"
        return f"On the labelled images {counts}, {_FINDINGS[self.verdict]}."

    @property
    def history(self) -> list[Adaptation]:
        """Every adaptation of the model, oldest first and ending with this one."""
        return [*self.earlier, replace(self, earlier=[])]

    @property
    def fingerprint(self) -> str:
        """What ties a report to the model that it describes."""
        return hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()

    def __str__(self) -> str:
        lines = self._lines()
        for number, past in enumerate(self.earlier, 1):
            lines += [f"Earlier adaptation {number}:", *(f"  {line}" for line in past._lines())]
        return "\n".join(map(printable, lines))

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """A notebook shows the plain words."""
        printer.text(str(self))

    def _lines(self) -> list[str]:
        guides = f"guides: {', '.join(self.guides)}" if self.guides else "no guides"
        skipped = f" ({self.skipped} more were unreadable and skipped)" if self.skipped else ""
        labels = f", {self.labels} of them labelled" if self.labels else ""
        images = f"{self.images} images{labels}{skipped}"
        lines = [f"Method {self.method}, {guides}, on {images}.", *self.notes]
        if self.kept_source:
            lines.append("The source model was kept: no prediction changed.")
        elif self.method != "distill":
            lines.append(f"The model was adapted: {self.changed} predictions changed.")
        shares = sorted(self.class_shares.items(), key=lambda item: -item[1])
        shown = ", ".join(f"{name} {share:.0%}" for name, share in shares[:_SHARES_SHOWN])
        rest = len(shares) - _SHARES_SHOWN
        lines.append(f"Estimated class shares: {shown}{f' and {rest} more' if rest > 0 else ''}.")
        check = self.check or {}
        if check.get("before") is not None:
            after = "for the rejected model" if self.verdict == "worse" else "after"
            lines.append(
                f"Accuracy on the {check['images']:.0f} labelled check images: "
                f"{check['before']:.1%} before, {check['after']:.1%} {after}."
            )
        if check.get("left_out"):
            lines.append(f"Check images left out, as they were learned from: {check['left_out']}.")
        return [*lines, f"Verdict: {self.verdict}. {self.verdict_sentence}"]
