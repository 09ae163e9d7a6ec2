"""The default method: label the images jointly, teach the model those labels, and check it."""

from arfnet_zoo.adaptation.auto.method import Auto

__all__ = ["Auto"]
