"""Subset selection by a prediction criterion, among the controls that the graph allows."""

lazy from dagselect.study.selection.results import ControlSelection, UnguardedSelection
lazy from dagselect.study.selection.selection import select_controls

__all__ = ["ControlSelection", "UnguardedSelection", "select_controls"]
