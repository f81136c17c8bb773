"""The graphs and studies that widgets are tested and timed on."""

import threading

import numpy as np
import pandas as pd

import dagselect as ds

attendance = ds.examples.attendance

# The output of dagitty 0.3 in R, after `graphLayout`.
DAGITTY_EXPORT = """dag {
bb="-3.982,-3.573,2.224,3.581"
diet [pos="-0.836,-1.390"]
genes [latent,pos="-3.465,0.020"]
ses [pos="1.689,-2.977"]
smoking [exposure,pos="1.595,0.004"]
tar [pos="1.707,2.985"]
weight [outcome,pos="-0.828,1.413"]
diet -> weight
diet <-> smoking
genes -> diet
genes -> weight
ses -> diet
ses -> smoking
smoking -> tar
smoking -> weight
tar -> weight
}
"""
_TOPICS = ("household_income", "mother_education", "test_score", "weekly_work_hours", "health")


def create_large_study(node_count=60, row_count=10_000, seed=0, has_long_names=False):
    """Create a study where each variable has two parents among the twelve before it."""
    rng = np.random.default_rng(seed)
    names = [f"v{index}" for index in range(node_count)]
    if has_long_names:
        names = [f"{_TOPICS[index % 5]}_wave{index // 5}" for index in range(node_count)]
    treatment, outcome = names[node_count // 2], names[3 * node_count // 4]
    edges = {(treatment, outcome): None}
    for index in range(2, node_count):
        for parent_index in rng.choice(range(max(0, index - 12), index), 2, replace=False):
            edges[names[parent_index], names[index]] = None
    dag = ds.DAG(list(edges))
    columns = {}
    for name in dag.order:
        columns[name] = sum(
            (0.5 * columns[parent] for parent in dag.parents(name)), rng.normal(size=row_count)
        )
    return ds.Study(dag, pd.DataFrame(columns), treatment=treatment, outcome=outcome)


def create_blocking_study(study):
    """Return a study whose DML comparisons block until the returned event is set."""
    release = threading.Event()

    class BlockingStudy(ds.Study):
        def compare(self, specs, *, method, **options):
            if method == "dml":
                release.wait(300)
                raise ds.DataError("The result of the blocked job.")
            return study.with_graph(self.dag).compare(specs, method=method, **options)

    return BlockingStudy(
        study.dag, study.source, treatment=study.treatments, outcome=study.outcome
    ), release


def simulate_program(row_count=600, seed=0):
    """Simulate a 0/1 treatment with the effect 1, an instrument, and a front door."""
    rng = np.random.default_rng(seed)
    age, offer, noise = rng.normal(size=(3, row_count))
    training = (age + 2 * offer + noise > 0).astype(int)
    skill = training + rng.normal(size=row_count)
    wage = skill + age + rng.normal(size=row_count)
    columns = {"age": age, "offer": offer, "training": training, "skill": skill, "wage": wage}
    return pd.DataFrame(columns | {"employed": (wage > 0).astype(int)})


def create_program_study(graph="age -> {training wage}; training -> wage", outcome="wage"):
    return ds.Study(graph, simulate_program(), treatment="training", outcome=outcome)
