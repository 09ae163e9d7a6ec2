"""The account of an adaptation that travels with the model."""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from arfnet_zoo.system.terminal import printable

_SHARES_SHOWN = 8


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
        check: `images`, and accuracy `before` and `after`, on the labelled check folder if any.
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
    check: dict[str, float] | None = None
    seconds: float = field(default=0.0, compare=False)
    earlier: list["Adaptation"] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A saved config holds them as dicts.
        earlier = [Adaptation(**past) if isinstance(past, dict) else past for past in self.earlier]
        object.__setattr__(self, "earlier", earlier)

    @property
    def history(self) -> list["Adaptation"]:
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

    def _lines(self) -> list[str]:
        guides = f"guides: {', '.join(self.guides)}" if self.guides else "no guides"
        skipped = f" ({self.skipped} more were unreadable and skipped)" if self.skipped else ""
        lines = [f"Method {self.method}, {guides}, on {self.images} images{skipped}.", *self.notes]
        if self.kept_source:
            lines.append("The source model was kept: no prediction changed.")
        else:
            lines.append(f"The model was adapted: {self.changed} predictions changed.")
        shares = sorted(self.class_shares.items(), key=lambda item: -item[1])
        shown = ", ".join(f"{name} {share:.0%}" for name, share in shares[:_SHARES_SHOWN])
        rest = len(shares) - _SHARES_SHOWN
        lines.append(f"Estimated class shares: {shown}{f' and {rest} more' if rest > 0 else ''}.")
        if self.check:
            lines.append(
                f"Accuracy on the {self.check['images']:.0f} labelled check images: "
                f"{self.check['before']:.1%} before, {self.check['after']:.1%} after."
            )
        else:
            lines.append("Accuracy was not measured: that takes labelled images (--check).")
        return lines
