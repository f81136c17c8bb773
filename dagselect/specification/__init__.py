"""A regression specification, and readers for the languages and packages that write one."""

lazy from dagselect.specification.scripts import read_models
lazy from dagselect.specification.specification import (
    FittedModelSummary,
    ModelSource,
    Specification,
)

__all__ = ["FittedModelSummary", "ModelSource", "Specification", "read_models"]
