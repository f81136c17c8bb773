"""Choose regression controls from a causal graph, then estimate and audit."""

lazy from dagselect import effects, examples, graph, prediction, sparsity, widgets
lazy from dagselect.data.readers import DataFile
lazy from dagselect.effects import (
    Estimate,
    dml,
    double_selection,
    estimate_effect,
    ols,
    partial_out,
)
lazy from dagselect.errors import (
    DagselectError,
    DataError,
    GraphError,
    LimitError,
    NotIdentifiedError,
    OptionError,
    OverlapError,
    UnknownNameError,
)
lazy from dagselect.formula import FormulaError
lazy from dagselect.graph import DAG, CycleError, GraphSyntaxError, Query, read_dag, rivals
lazy from dagselect.graph.partial import PartialDAG, read_graph
lazy from dagselect.magic import load_ipython_extension
lazy from dagselect.prediction import (
    adaptive_lasso,
    best_subset,
    break_posterior,
    breakpoints,
    chow_test,
    compare_forms,
    compare_models,
    complexity_curve,
    elastic_net,
    lasso,
    nested_f_test,
    piecewise,
    rank_models,
    reset_test,
    ridge,
    scad,
    score_model,
    split_rows,
    stepwise,
    sup_wald_test,
)
lazy from dagselect.sparsity import irrepresentable, sparsity_ratio, spike_slab, stability
lazy from dagselect.specification import Specification, read_models
lazy from dagselect.study import Study
lazy from dagselect.study.audit import Audit, AuditCollection
lazy from dagselect.study.comparison.table import EstimateTable
lazy from dagselect.study.estimate_tables import build_table
lazy from dagselect.study.simulation import (
    LinearModel,
    monte_carlo,
    omitted_variable_bias,
    simulate,
)
lazy from dagselect.widgets import edit

__all__ = [
    "DAG",
    "Audit",
    "AuditCollection",
    "CycleError",
    "DagselectError",
    "DataError",
    "DataFile",
    "Estimate",
    "EstimateTable",
    "FormulaError",
    "GraphError",
    "GraphSyntaxError",
    "LimitError",
    "LinearModel",
    "NotIdentifiedError",
    "OptionError",
    "OverlapError",
    "PartialDAG",
    "Query",
    "Specification",
    "Study",
    "UnknownNameError",
    "adaptive_lasso",
    "best_subset",
    "break_posterior",
    "breakpoints",
    "build_table",
    "chow_test",
    "compare_forms",
    "compare_models",
    "complexity_curve",
    "dml",
    "double_selection",
    "edit",
    "effects",
    "elastic_net",
    "estimate_effect",
    "examples",
    "graph",
    "irrepresentable",
    "lasso",
    "load_ipython_extension",
    "monte_carlo",
    "nested_f_test",
    "ols",
    "omitted_variable_bias",
    "partial_out",
    "piecewise",
    "prediction",
    "rank_models",
    "read_dag",
    "read_graph",
    "read_models",
    "reset_test",
    "ridge",
    "rivals",
    "scad",
    "score_model",
    "simulate",
    "sparsity",
    "sparsity_ratio",
    "spike_slab",
    "split_rows",
    "stability",
    "stepwise",
    "sup_wald_test",
    "widgets",
]
