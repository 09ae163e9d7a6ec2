"""ARFNet on CLIP's image towers, with a classifier on top of the embedding."""

from typing import Any

import torch.nn.functional as F
from timm.layers import get_device_dtype
from timm.models.byobnet import ByobNet, model_cfgs
from torch import Tensor, nn

from arfnet_zoo.models.staged import ARFNet
from arfnet_zoo.models.trunks import ARFVisionTransformer

# CLIP's logits are 100 times a cosine. Half of that scale goes to the embedding and half to the
# classifier, which leaves both about as long as a ResNet's.
EMBEDDING_LENGTH = 10.0


class ARFClip(ARFNet):
    """Keeps CLIP's projection, which timm treats as the classifier, whatever `num_classes` is.

    With no classes the output is CLIP's image embedding.
    """

    head_hidden_size: int

    def _add_classifier(self, embedding_size: int, num_classes: int) -> None:
        self.head_hidden_size = embedding_size
        self._replace_classifier(num_classes, None)

    def _replace_classifier(self, num_classes: int, global_pool: str | None) -> None:
        if global_pool is not None:
            self._set_pool(global_pool)
        self.num_classes = num_classes
        self.classifier: nn.Module = nn.Identity()
        if num_classes:
            self.classifier = nn.Linear(self.head_hidden_size, num_classes)
        self.classifier.to(**get_device_dtype(self)).train(self.training)

    def _set_pool(self, global_pool: str) -> None:
        self.global_pool = global_pool

    def get_classifier(self) -> nn.Module:
        return self.classifier

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        embedding = super().forward_head(x)  # type: ignore[misc]
        if pre_logits or not self.num_classes:
            return embedding
        return self.classifier(F.normalize(embedding, dim=-1) * EMBEDDING_LENGTH)


class ARFClipVisionTransformer(ARFClip, ARFVisionTransformer):  # type: ignore[misc]
    """CLIP's ViT tower."""

    def __init__(self, *, num_classes: int = 0, embedding_size: int = 512, **kwargs: Any) -> None:
        ARFVisionTransformer.__init__(self, num_classes=embedding_size, **kwargs)
        self._add_classifier(embedding_size, num_classes)


class ARFClipResNet(ARFClip, ByobNet):  # type: ignore[misc]
    """CLIP's ResNet-50 tower, which ends in attention pooling."""

    def __init__(self, *, num_classes: int = 0, embedding_size: int = 1024, **kwargs: Any) -> None:
        ByobNet.__init__(self, model_cfgs["resnet50_clip"], num_classes=embedding_size, **kwargs)
        self._attach()
        self._add_classifier(embedding_size, num_classes)

    def _stem(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.stem.forward_intermediates(images)

    def _units(self) -> list[nn.Module]:
        return list(self.stages)

    def _set_pool(self, global_pool: str) -> None:
        vars(self.head)["pool_type"] = global_pool
        self.global_pool = global_pool
