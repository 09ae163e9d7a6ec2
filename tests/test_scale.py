"""The limits, and the shortcuts that large jobs take."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from toys import tiny

from arfnet_zoo import ZooError, adapt
from arfnet_zoo.engine.matmul import convolve, convolve_fp32
from arfnet_zoo.labelling import neighbours


def test_searching_nearby_cells_finds_the_true_neighbours(monkeypatch):
    torch.manual_seed(0)
    points = F.normalize(torch.randn(20, 32).repeat(150, 1) + 0.6 * torch.randn(3000, 32), dim=1)
    exact = neighbours.nearest(points, 10)[1]
    monkeypatch.setattr(neighbours, "_CANDIDATES", 500)
    monkeypatch.setattr(neighbours, "_CELL", 31)
    found = neighbours.nearest(points, 10)[1]
    assert (found[:, :, None] == exact[:, None]).any(2).float().mean() > 0.98
    assert (found != torch.arange(3000)[:, None]).all()


def test_jobs_past_the_limits_are_refused_before_any_image_is_read(tmp_path):
    (tmp_path / "unread.png").touch()
    with pytest.raises(ZooError, match="over the limit of 10,000"):
        adapt(tiny(num_classes=10_001), tmp_path)
    with pytest.raises(ZooError, match="more than 5,000 images"):
        adapt(tiny(num_classes=10_000), [tmp_path / "unread.png"] * 5_001)


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@given(kernel=pairs(1, 3), stride=pairs(1, 2), padding=pairs(0, 1), size=pairs(3, 8))
def test_a_convolution_as_a_matrix_product(kernel, stride, padding, size):
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(4, 5, kernel, stride, padding), torch.randn(2, 4, *size)
    torch.testing.assert_close(convolve(layer, x, layer.weight, layer.bias), layer(x))


@given(size=pairs(1, 8), stride=st.integers(1, 2), bias=st.booleans())
def test_the_fp32_shortcut_keeps_outputs_and_gradients(size, stride, bias):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(16, 12, 3, stride, 1, bias=bias)
    x = torch.rand(32, 16, *size, requires_grad=True)
    outputs = convolve_fp32(layer, x, layer.weight, layer.bias), layer(x)
    upstream = torch.randn_like(outputs[1])
    results = [(y, *torch.autograd.grad(y, (x, layer.weight), upstream)) for y in outputs]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()
