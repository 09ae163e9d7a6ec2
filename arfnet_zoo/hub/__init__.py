"""Models on disk and on the Hugging Face Hub."""

from arfnet_zoo.hub.loading import load
from arfnet_zoo.hub.publishing import publish
from arfnet_zoo.hub.saving import save

__all__ = ["load", "publish", "save"]
