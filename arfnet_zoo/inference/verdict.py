"""Whether one model is better than another, from the images that only one of them gets right."""

from typing import Literal

import scipy  # It imports `stats`, which takes a second, at first use.

Verdict = Literal["better", "worse", "unclear"]

# The most that either false verdict may come, when the two models are equally accurate.
LEVEL = 0.05


def sign_test(helped: int, harmed: int) -> Verdict:
    """The exact sign test, one-sided in each direction.

    It holds its level only if the number of images was fixed before their labels were seen.
    """
    if helped == harmed:
        return "unclear"
    test = scipy.stats.binomtest(max(helped, harmed), helped + harmed, alternative="greater")
    if test.pvalue > LEVEL:
        return "unclear"
    return "better" if helped > harmed else "worse"


def interval(right: int, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    low, high = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
    return float(low), float(high)
