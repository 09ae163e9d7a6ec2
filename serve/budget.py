"""Refusing work that would not fit."""

from .refusals import Refusal

OVERLOADED = "The server is overloaded; try again shortly."


class Budget:
    """Room that requests share. Only the event loop touches it, so it needs no lock."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0

    def fits(self, amount: int) -> bool:
        return not self.used or self.used + amount <= self.size

    def check(self, amount: int) -> None:
        if not self.fits(amount):
            raise Refusal(503, OVERLOADED)

    def take(self, amount: int) -> None:
        self.check(amount)
        self.used += amount

    def release(self, amount: int) -> None:
        self.used -= amount
