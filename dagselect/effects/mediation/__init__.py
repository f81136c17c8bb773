"""Estimators that model a mediator: mediation analysis and the front-door formula."""
