"""Whether one model is better than another, from the images that only one of them gets right."""

from typing import Literal

from scipy.stats import binomtest

Verdict = Literal["better", "worse", "unclear"]

# The most that either false verdict may come, when the two models are equally accurate.
LEVEL = 0.05


def sign_test(helped: int, harmed: int) -> Verdict:
    """The exact sign test, one-sided in each direction.

    It holds its level only if the number of images was fixed before their labels were seen.
    """
    if helped == harmed:
        return "unclear"
    if binomtest(max(helped, harmed), helped + harmed, alternative="greater").pvalue > LEVEL:
        return "unclear"
    return "better" if helped > harmed else "worse"


def interval(right: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    low, high = binomtest(right, count).proportion_ci(method="wilson")
    return float(low), float(high)
