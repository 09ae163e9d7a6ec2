"""The limits, and the shortcuts that large jobs take."""

import pytest
import torch
import torch.nn.functional as F
from toys import tiny

from arfnet_zoo import ZooError, adapt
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
