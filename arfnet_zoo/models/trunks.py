"""ARFNet on timm's ResNet and vision transformer."""

from typing import Any

from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from arfnet_zoo.models.staged import ARFNet


class ARFResNet(ARFNet, ResNet):
    """A ResNet with attention and fusion after each of its four stages."""

    def __init__(self, **kwargs: Any) -> None:
        ResNet.__init__(self, **kwargs)
        self._attach()

    def _stem(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        features = self.act1(self.bn1(self.conv1(images)))
        return self.maxpool(features), features

    def _units(self) -> list[nn.Module]:
        return [self.get_submodule(f"layer{number}") for number in (1, 2, 3, 4)]


class ARFVisionTransformer(ARFNet, VisionTransformer):  # type: ignore[misc]
    """A ViT whose blocks make four equal stages; the class token passes the attention by."""

    def __init__(self, **kwargs: Any) -> None:
        VisionTransformer.__init__(self, **kwargs)
        self._attach(self.num_prefix_tokens)

    def _stem(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.norm_pre(self._pos_embed(self.patch_embed(images))), None

    def _units(self) -> list[nn.Module]:
        return list(self.blocks)

    def _grid(self, images: Tensor) -> tuple[int, int]:
        return self.patch_embed.dynamic_feat_size((images.shape[2], images.shape[3]))

    def _finish(self, x: Tensor) -> Tensor:
        return self.norm(x)
