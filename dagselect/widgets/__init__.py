"""The notebook interface. Python owns the state; the browser sends edits and draws one scene."""

lazy from dagselect.widgets.views import (
    ControlChooser,
    GraphEditor,
    SpecificationComparison,
    StudyWidget,
    edit,
    study_widget,
)

__all__ = [
    "ControlChooser",
    "GraphEditor",
    "SpecificationComparison",
    "StudyWidget",
    "edit",
    "study_widget",
]
