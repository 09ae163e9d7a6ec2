"""Copies of a model that suit the hardware."""

from contextlib import ExitStack

import torch
from timm.layers import Attention, BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.heads import copy_of, holds_own_weight, output_layers
from arfnet_zoo.system.runtime import Runtime


def working_copy(model: nn.Module, runtime: Runtime) -> nn.Module:
    """An fp32, channels-last copy on the device, in eval mode."""
    copied = copy_of(model).eval().to(runtime.device, torch.float32)
    copied.zero_grad()
    use_plain_attention(copied, runtime)
    return copied.to(memory_format=torch.channels_last)


def use_plain_attention(model: nn.Module, runtime: Runtime) -> None:
    """In bf16 on a CPU, two matrix products take half the time of the fused kernel."""
    if runtime.on_cpu and runtime.dtype == torch.bfloat16:
        for module in model.modules():
            if isinstance(module, Attention):
                vars(module)["fused_attn"] = False


def probe_input(preprocessing: Preprocessing, runtime: Runtime, count: int = 1) -> Tensor:
    """A fixed input for checking that a rearranged model still computes the same thing."""
    noise = torch.randn(
        count, *preprocessing.input_size, generator=torch.Generator().manual_seed(0)
    )
    return noise.to(runtime.device, memory_format=torch.channels_last)


def nearly_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= 1e-3 * second.norm())


@torch.no_grad()
def inference_copy(model: nn.Module, preprocessing: Preprocessing, runtime: Runtime) -> nn.Module:
    """A copy for prediction alone. It takes input in `runtime.dtype` and gives fp32 logits."""
    fast = Classifier(working_copy(model, runtime))
    if not _fold_batch_norm(fast, probe_input(preprocessing, runtime)):
        fast = Classifier(working_copy(model, runtime))
    # bf16 logits would tie: near 30, as CLIP's are, they come in steps of an eighth.
    exact = {parameter for layer in output_layers(fast) for parameter in layer.parameters()}
    for tensor in (*fast.parameters(), *fast.buffers()):
        if tensor.is_floating_point() and tensor not in exact:
            tensor.data = tensor.data.to(runtime.dtype)
    for layer in output_layers(fast):
        layer.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(),))
    return fast.requires_grad_(False)


def _fold_batch_norm(model: nn.Module, probe: Tensor) -> bool:
    """Merge each BatchNorm into the convolution that feeds it; say if the output is unharmed."""
    norms = {
        module: name
        for name, module in model.named_modules()
        if type(module) in (nn.BatchNorm2d, BatchNormAct2d) and module.running_mean is not None
    }
    if not norms:
        return True
    latest: list[tuple[nn.Module, Tensor]] = []
    pairs: dict[nn.Module, nn.Module] = {}

    def after_conv(conv: nn.Module, _: object, output: Tensor) -> None:
        latest[:] = [(conv, output)]

    def before_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if latest and latest[0][1] is inputs[0]:
            pairs[norm] = latest[0][0]

    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Conv2d) and holds_own_weight(module):
                hooks.enter_context(module.register_forward_hook(after_conv))
            elif module in norms:
                hooks.enter_context(module.register_forward_pre_hook(before_norm))
        expected = model(probe)
    for norm, conv in pairs.items():
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)  # type: ignore[arg-type]
        model.set_submodule(norms[norm], getattr(norm, "act", nn.Identity()))
    return nearly_equal(model(probe), expected)
