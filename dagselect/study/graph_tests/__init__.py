"""Tests of a graph against the data."""

lazy from dagselect.study.graph_tests.graph_tests import run_graph_tests
lazy from dagselect.study.graph_tests.results import GraphTests

__all__ = ["GraphTests", "run_graph_tests"]
