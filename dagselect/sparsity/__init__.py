"""Tests of approximate sparsity, and diagnostics of variable selection. Independent of graphs."""

lazy from dagselect.sparsity.diagnostics import (
    Irrepresentable,
    SparsityRatio,
    irrepresentable,
    sparsity_ratio,
)
lazy from dagselect.sparsity.posterior import NoiseCheck, SpikeSlab, TailCheck
lazy from dagselect.sparsity.regression import spike_slab
lazy from dagselect.sparsity.resampling import Stability, stability

__all__ = [
    "Irrepresentable",
    "NoiseCheck",
    "SparsityRatio",
    "SpikeSlab",
    "Stability",
    "TailCheck",
    "irrepresentable",
    "sparsity_ratio",
    "spike_slab",
    "stability",
]
