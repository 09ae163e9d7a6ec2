"""Keyword options applied to a frozen dataclass of settings."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from arfnet_zoo.errors import ZooError, listing

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")


class UnknownOptionError(ZooError, TypeError):
    """A keyword that the function does not take."""


def with_options(settings: Settings, options: Mapping[str, Any]) -> Settings:
    """A copy with the options that are not `None`. An unknown one is an error, never ignored."""
    known = [setting.name for setting in fields(settings)]
    if unknown := [name for name in options if name not in known]:
        raise UnknownOptionError(
            f"{type(settings).__name__} has no option {listing(unknown)}; "
            f"its options are {', '.join(known)}."
        )
    return replace(settings, **{name: value for name, value in options.items() if value is not None})
