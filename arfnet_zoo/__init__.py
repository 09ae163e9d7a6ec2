"""Source-free domain adaptation for image classifiers. Importing registers the zoo with timm."""

from arfnet_zoo.adaptation import adapt, distill, suggest
from arfnet_zoo.engine.resuming import resumable
from arfnet_zoo.exporting import Export, export
from arfnet_zoo.hub import import_model, load, publish, save
from arfnet_zoo.inference.drift import Drift
from arfnet_zoo.inference.evaluating import evaluate
from arfnet_zoo.inference.evaluation import Evaluation
from arfnet_zoo.inference.predicting import Prediction, image_loader, predict
from arfnet_zoo.models.metadata import class_names, configure
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.system.distributed import process_group
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.process import tune_process
from arfnet_zoo.training.api import train

__version__ = "0.2.0"

__all__ = [
    "Adaptation",
    "Drift",
    "Evaluation",
    "Export",
    "Prediction",
    "ZooError",
    "adapt",
    "class_names",
    "configure",
    "distill",
    "evaluate",
    "export",
    "image_loader",
    "import_model",
    "load",
    "predict",
    "process_group",
    "publish",
    "resumable",
    "save",
    "suggest",
    "train",
    "tune_process",
]
