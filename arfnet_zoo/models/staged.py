"""What every ARFNet shares: a timm trunk with an attention-fusion block after each stage."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from timm.layers import get_device_dtype
from timm.models import checkpoint, group_parameters
from torch import Tensor, nn

from arfnet_zoo.models.fusion import AttentionFusion
from arfnet_zoo.system.randomness import own_generators

STAGES = 4

Indices = int | Sequence[int] | None


class ARFNet(nn.Module):
    """Mixed in before a timm model class, whose parameter names stay as they are.

    A subclass describes its trunk through `_stem` and `_units`, and calls `_attach`.
    """

    arf: nn.ModuleList
    feature_info: list[dict[str, Any]]
    grad_checkpointing: bool

    def _stem(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The input of the first unit, and the stem's own feature map if timm lists one."""
        raise NotImplementedError

    def _units(self) -> list[nn.Module]:
        """The trunk's modules after the stem, one for each remaining entry of `feature_info`."""
        raise NotImplementedError

    def _grid(self, images: Tensor) -> tuple[int, int] | None:
        """The patch grid, for a trunk that works on tokens."""
        return None

    def _finish(self, x: Tensor) -> Tensor:
        return x

    def _attach(self, prefix_tokens: int = 0) -> None:
        """Add the blocks. This follows the trunk's initialisation, which would overwrite theirs."""
        count = len(self._units())
        if count % STAGES:
            raise ValueError(f"The trunk's {count} blocks do not make {STAGES} equal stages.")
        ends = self.feature_info[-count:][count // STAGES - 1 :: count // STAGES]
        # No checkpoint of a trunk holds these weights, so a seed makes every load the same model.
        with own_generators(0):
            blocks = [
                AttentionFusion(
                    end["num_chs"],
                    before["num_chs"] if before else None,
                    after["reduction"] // end["reduction"] if after else None,
                    prefix_tokens,
                )
                for before, end, after in zip([None, *ends], ends, [*ends[1:], None], strict=False)
            ]
        self.arf = nn.ModuleList(blocks).to(**get_device_dtype(self))

    def stage_modules(self) -> list[list[nn.Module]]:
        """The modules of each stage in the order they run, its attention-fusion block last."""
        units = self._units()
        size = len(units) // STAGES
        return [[*units[i * size : (i + 1) * size], block] for i, block in enumerate(self.arf)]

    def _walk(self, images: Tensor) -> Iterator[Tensor]:
        """Yield the features that `feature_info` lists, in order."""
        x, stem_map = self._stem(images)
        if stem_map is not None:
            yield stem_map
        grid, carried = self._grid(images), None
        for *units, block in self.stage_modules():
            for unit in units:
                x = checkpoint(unit, x) if self.grad_checkpointing else unit(x)
                if unit is units[-1]:
                    x, carried = block(x, carried, grid)
                yield x

    def forward_features(self, x: Tensor) -> Tensor:
        return self._finish(deque(self._walk(x), maxlen=1).pop())

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))  # type: ignore[operator]

    def forward_intermediates(
        self,
        x: Tensor,
        indices: Indices = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
        return_prefix_tokens: bool = False,
    ) -> Any:
        """timm's interface for feature maps; those that end a stage are taken after fusion."""
        grid = self._grid(x)
        if output_fmt not in (("NCHW", "NLC") if grid else ("NCHW",)):
            raise ValueError(f"Output format {output_fmt!r} is not supported.")
        wanted = self.prune_intermediate_layers(indices, prune_head=False)
        taken: list[Any] = []
        for index, features in enumerate(self._walk(x)):
            if index in wanted:
                taken.append(self._finish(features) if norm else features)
            if index == max(wanted) and (stop_early or intermediates_only):
                break
        if grid:
            count = grid[0] * grid[1]
            prefixes = [tokens[:, :-count] for tokens in taken]
            taken = [tokens[:, -count:] for tokens in taken]
            if output_fmt == "NCHW":
                taken = [tokens.transpose(1, 2).unflatten(2, grid).contiguous() for tokens in taken]
            if return_prefix_tokens:
                taken = list(zip(taken, prefixes, strict=True))
        return taken if intermediates_only else (self._finish(features), taken)

    def prune_intermediate_layers(
        self, indices: Indices = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop the head and resolve `indices`. Later stages stay, but are not run."""
        if prune_head:
            self.reset_classifier(0)
        every = range(len(self.feature_info))
        if indices is None or isinstance(indices, int):
            return list(every[-(indices or 0) :])
        return [every[index] for index in indices]

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self._replace_classifier(num_classes, global_pool)
        # The old names would silently label the new outputs.
        getattr(self, "pretrained_cfg", {}).pop("label_names", None)

    def _replace_classifier(self, num_classes: int, global_pool: str | None) -> None:
        super().reset_classifier(num_classes, global_pool)  # type: ignore[misc]

    def group_matcher(self, coarse: bool = False) -> Any:
        """For layer-wise rate decay, put each block in the group of the unit that it follows."""
        trunk = super().group_matcher(coarse)  # type: ignore[misc]
        names = {module: name for name, module in self.named_modules()}
        follows = {
            f"{names[block]}.": f"{names[unit]}." for *_, unit, block in self.stage_modules()
        }
        groups = group_parameters(self, trunk, reverse=True)

        def group_of(name: str) -> int:
            unit = next((unit for block, unit in follows.items() if name.startswith(block)), None)
            if unit is None:
                return groups[name]
            return max(group for other, group in groups.items() if other.startswith(unit))

        return group_of
