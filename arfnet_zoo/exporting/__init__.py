"""Models as ONNX files, in float or int8."""

from arfnet_zoo.exporting.api import Export, export

__all__ = ["Export", "export"]
