"""The panels of a widget. `frontend/src/panels/` has a component for each."""
