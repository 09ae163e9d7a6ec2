"""The ARFNet architectures. Importing this package registers them with timm."""

from arfnet_zoo.models import arfnet
from arfnet_zoo.models.clip import ARFClip
from arfnet_zoo.models.staged import ARFNet

__all__ = ["ARFClip", "ARFNet", "arfnet"]
