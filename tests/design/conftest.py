import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    row_count = 200
    return pd.DataFrame(
        {
            "y": rng.normal(size=row_count),
            "x": rng.uniform(1, 5, row_count),
            "z": rng.normal(size=row_count),
            "g": rng.choice(list("abc"), row_count).astype(object),
            "k": rng.integers(0, 4, row_count),
            "my var": rng.normal(size=row_count),
            "firm": rng.integers(0, 20, row_count),
            "year": rng.integers(0, 8, row_count),
            "w": rng.uniform(0.5, 2, row_count),
        }
    )
