"""Source-free domain adaptation."""

from arfnet_zoo.adaptation.api import adapt

__all__ = ["adapt"]
