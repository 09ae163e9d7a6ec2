"""The papers' benchmarks, with the accuracies that the ARFNet paper gives for them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Benchmark:
    """A data set's domains, each with the names that its folder or list file goes by.

    `published` has a figure for each task, in the order of `tasks`.
    """

    domains: dict[str, tuple[str, ...]]
    classes: int | None = None
    model: str = "arfnet50"
    one_way: bool = False
    mean_per_class: bool = False
    paper_lr: float | None = None
    published: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def tasks(self) -> list[tuple[str, str]]:
        pairs = [(a, b) for a in self.domains for b in self.domains if a != b]
        return pairs[:1] if self.one_way else pairs


# fmt: off
BENCHMARKS = {
    "office31": Benchmark(
        {"amazon": (), "dslr": (), "webcam": ()},
        classes=31,
        published={  # Table II
            "source only": (80.8, 76.9, 60.3, 95.3, 63.6, 98.7),
            "SHOT": (94.0, 90.1, 74.7, 98.4, 74.3, 99.9),
            "ARFNet": (96.6, 93.6, 77.7, 98.6, 78.3, 99.8),
        },
    ),
    "office-home": Benchmark(
        {"art": (), "clipart": (), "product": (), "real_world": ("real",)},
        classes=65,
        published={  # Tables III and IX
            "source only": (44.5, 67.6, 74.7, 52.5, 62.8, 64.9, 53.1, 40.5, 73.3, 65.3, 45.1, 77.9),
            "SHOT": (57.1, 78.1, 81.5, 68.0, 78.2, 78.1, 67.4, 54.9, 82.2, 73.3, 58.8, 84.3),
            "ARFNet": (58.7, 77.2, 82.5, 75.8, 78.5, 80.2, 74.7, 56.4, 83.5, 78.8, 58.7, 85.5),
            "ARFNet-RN": (65.6, 91.6, 91.2, 82.2, 91.7, 90.2, 82.9, 62.3, 90.7, 82.5, 72.9, 91.5),
            "ARFNet-B32": (73.3, 92.9, 91.4, 83.2, 91.8, 90.5, 84.6, 72.9, 91.2, 82.8, 74.8, 92.5),
        },
    ),
    "visda-c": Benchmark(
        {"train": ("synthetic",), "validation": ("val", "real")},
        classes=12,
        model="arfnet101",
        one_way=True,
        mean_per_class=True,
        paper_lr=1e-3,
        published={  # Tables VI and IX
            "source only": (48.0,), "SHOT": (82.9,), "ARFNet": (88.9,),
            "ARFNet-RN": (89.5,), "ARFNet-B32": (91.6,),
        },
    ),
    "domainnet-126": Benchmark(
        {"clipart": (), "painting": (), "real": (), "sketch": ()},
        classes=126,
        paper_lr=1e-3,
        published={  # Table VII
            "source only": (48.8, 62.7, 50.5, 59.4, 64.6, 50.5, 57.6, 76.0, 50.4, 60.1, 54.2, 62.4),
            "SHOT": (63.5, 78.2, 59.5, 67.9, 81.3, 61.7, 67.7, 67.6, 57.8, 70.2, 64.0, 78.0),
            "ARFNet": (66.9, 80.7, 62.9, 67.0, 71.7, 60.5, 67.0, 83.1, 64.4, 73.2, 65.8, 80.7),
        },
    ),
    "cub-paintings": Benchmark(
        {
            "cub": ("CUB_200_2011", "cub200_2011"),
            "paintings": ("CUB-200-Paintings", "CUB_200_drawing", "cub200_drawing", "drawing"),
        },
        classes=200,
        published={  # Table VIII
            "source only": (55.4, 42.0), "SHOT": (65.8, 59.6), "ARFNet": (69.6, 61.3),
            "ARFNet-RN": (69.8, 61.6), "ARFNet-B32": (70.2, 64.0),
        },
    ),
}
# fmt: on
