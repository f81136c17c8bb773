"""Graph data structures: mutable (`GraphBuilder`), immutable (`MixedGraph`) and indexed."""
