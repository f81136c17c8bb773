"""The nodes that a model conditions on, and the one validity check for a set of controls."""

lazy from dagselect.study.conditioning.conditioning import (
    Conditioning,
    augment_query,
    build_conditioning,
    format_sentence,
)
lazy from dagselect.study.conditioning.grouping_cache import GroupingCache
lazy from dagselect.study.conditioning.terms import get_controlled_columns, terms_span_columns

__all__ = [
    "Conditioning",
    "GroupingCache",
    "augment_query",
    "build_conditioning",
    "format_sentence",
    "get_controlled_columns",
    "terms_span_columns",
]
