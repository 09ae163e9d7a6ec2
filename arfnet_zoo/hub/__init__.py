"""Models on disk and on the Hugging Face Hub."""

from arfnet_zoo.hub.importing import import_model
from arfnet_zoo.hub.loading import load
from arfnet_zoo.hub.publishing import publish
from arfnet_zoo.hub.saving import save

__all__ = ["import_model", "load", "publish", "save"]
