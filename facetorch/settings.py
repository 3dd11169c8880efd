"""The base of every group of settings."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from facetorch.errors import FacetorchError, SettingError


class Settings(BaseModel):
    """Frozen, validated values. A default is written once, on its field; Hydra's configs are filled from there.

    One of facetorch's own classes that computes a cached result has a `stage_version`, which must rise whenever that
    result changes. tests/golden checks that it does.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _explained(error, type(self), values) from None


def _explained(error: ValidationError, kind: type[Settings], values: dict[str, Any]) -> FacetorchError:
    """The first problem, in one line."""
    problems = error.errors()
    first = problems[0]
    if not first["loc"]:  # a rule about several fields
        return FacetorchError(first["msg"].removeprefix("Value error, "))
    name = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        return SettingError(f"{name}: no such setting; {kind.__name__} has {', '.join(kind.model_fields) or 'none'}")
    # A field that takes several types has a message for each.
    messages = dict.fromkeys(problem["msg"] for problem in problems if problem["loc"][:1] == first["loc"][:1])
    text = ", or ".join(re.sub(r"^(Value error, |Input )", "", message) for message in messages)
    return SettingError(f"{name}={values.get(name, '')}: {text}")
