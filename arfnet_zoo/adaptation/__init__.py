"""Source-free domain adaptation."""

from arfnet_zoo.adaptation.api import adapt
from arfnet_zoo.adaptation.distilling import distill
from arfnet_zoo.adaptation.suggesting import suggest

__all__ = ["adapt", "distill", "suggest"]
