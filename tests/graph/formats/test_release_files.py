"""Graph files saved by version 0.2.0. `expected.json` has the content of the saved graphs.

These fixtures record a released format. Add to them, but never regenerate them.
"""

import json
from pathlib import Path

import pytest

from dagselect import read_dag

FIXTURE_DIRECTORY = Path(__file__).with_name("release_files")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text("utf-8"))


def serialize_graph(dag):
    record = {
        "nodes": [[name, dict(values)] for name, values in dag.node_attributes.items()],
        "edges": [[*edge, dict(values)] for edge, values in dag.edge_attributes.items()],
        "bidirected": [[*edge, dict(values)] for edge, values in dag.bidirected_attributes.items()],
        "attributes": dict(dag.attributes),
        "treatments": dag.treatments,
        "outcomes": dag.outcomes,
        "latent": sorted(dag.latent),
        "selected": sorted(dag.selected),
        "adjusted": sorted(dag.adjusted),
        "positions": dict(dag.positions),
    }
    return json.loads(json.dumps(record))


@pytest.mark.parametrize("suffix", [".dag", ".dot"])
@pytest.mark.parametrize("name", EXPECTED)
def test_file_saved_by_release_loads_without_loss(name, suffix):
    assert serialize_graph(read_dag(FIXTURE_DIRECTORY / f"{name}{suffix}")) == EXPECTED[name]
