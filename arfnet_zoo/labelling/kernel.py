"""How strongly one image's label speaks for another's. Columns are computed as they are needed."""

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.neighbours import Graph
from arfnet_zoo.labelling.predictors import Prior

# These bound time and memory; results hardly depend on them.
_STEPS, _PROBES, _BLOCK_ELEMENTS = 20, 256, 2**24


class Kernel:
    """The mean of three kernels over M points, each with a diagonal of about 1.

    They are a Gaussian on the points, diffusion along the graph, and the cosine of the predictors'
    logits, through which a few labels can correct a whole class that a predictor has misnamed.
    """

    def __init__(self, points: Tensor, graph: Graph, prior: Prior, reach: float) -> None:
        self._points = points
        self._logits = F.normalize(torch.cat([part - part.mean(0) for part in prior.logits], 1))
        self._links = reach * _normalised_adjacency(graph)
        self._block = max(_BLOCK_ELEMENTS // len(points), 1)
        # Random signs estimate the diagonal of the diffusion without computing all of it.
        chance, diagonal = np.random.default_rng(0), torch.zeros(len(points))
        for probes in torch.arange(_PROBES).split(self._block):
            signs = chance.choice(np.array([-1, 1], np.float32), (len(points), len(probes)))
            diagonal += torch.from_numpy(self._diffuse(signs)).square().sum(1) / _PROBES
        self._scale = diagonal.rsqrt()

    def __len__(self) -> int:
        return len(self._points)

    def __call__(self, rows: Tensor, columns: Tensor) -> Tensor:
        return torch.cat([self._columns(some)[rows] for some in columns.split(self._block)], 1)

    def times(self, columns: Tensor, values: Tensor) -> Tensor:
        """`[M, K]`: these columns of the kernel, times their `[L, K]` values."""
        product = torch.zeros(len(self), values.shape[1])
        for some, own in zip(columns.split(self._block), values.split(self._block), strict=True):
            product.addmm_(self._columns(some), own)
        return product

    def _columns(self, columns: Tensor) -> Tensor:
        sources = np.zeros((len(self), len(columns)), np.float32)
        sources[columns.numpy(), np.arange(len(columns))] = self._scale[columns].numpy()
        diffusion = torch.from_numpy(self._diffuse(self._diffuse(sources))) * self._scale[:, None]
        gaussian = (2 * (self._points @ self._points[columns].T - 1)).exp()
        return (diffusion + gaussian + self._logits @ self._logits[columns].T) / 3

    def _diffuse(self, values: np.ndarray) -> np.ndarray:
        """`(I - links)^-1` times the values, by its power series."""
        total = values
        for _ in range(_STEPS):
            total = self._links @ total
            total += values
        return total


def _normalised_adjacency(graph: Graph) -> scipy.sparse.csr_array:
    count, size = graph.neighbours.shape
    entries = graph.weights.flatten().numpy(), graph.neighbours.flatten().numpy()
    links = scipy.sparse.csr_array((*entries, np.arange(count + 1) * size), shape=(count, count))
    links = links + links.T
    scale = scipy.sparse.diags_array(links.sum(1).clip(1e-12) ** -0.5)
    return (scale @ links @ scale).tocsr().astype(np.float32)
