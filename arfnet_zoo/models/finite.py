"""Refusing weights that are not numbers, with which every image would get the first class."""

from torch import nn

from arfnet_zoo.system.errors import ZooError, listing

REMEDY = "go back to an earlier copy of it, or train it again with a lower learning rate"


def check_finite(model: nn.Module) -> None:
    broken = [name for name, weight in model.named_parameters() if not weight.isfinite().all()]
    # An attention mask may rightly hold infinities.
    broken += [name for name, buffer in model.named_buffers() if buffer.isnan().any()]
    if broken:
        raise ZooError(f"The model has NaN or infinite weights in {listing(broken, 3)}; {REMEDY}.")
