"""Keyword options applied to a frozen dataclass of settings."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from arfnet_zoo.system.errors import ZooError, listing

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class UnknownOptionError(ZooError, TypeError):
    """A keyword that the function does not take."""


def with_options[Settings: "DataclassInstance"](
    settings: Settings, options: Mapping[str, Any]
) -> Settings:
    """A copy with the options that are not `None`. An unknown one is an error, never ignored."""
    types: dict[str, Any] = {setting.name: setting.type for setting in fields(settings)}
    if unknown := [name for name in options if name not in types]:
        raise UnknownOptionError(
            f"{type(settings).__name__} has no option {listing(unknown)}; "
            f"its options are {', '.join(types)}."
        )
    # NumPy scalars, as a parameter sweep yields, could not be saved with the model.
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    given = {name: value for name, value in plain.items() if value is not None}
    for name, value in given.items():
        kinds = get_args(types[name]) or (types[name],)
        if not isinstance(value, (*kinds, int) if float in kinds else kinds):
            raise ZooError(f"{name} is {value!r}; give a value of type {kinds[0].__name__}.")
    return replace(settings, **given)
