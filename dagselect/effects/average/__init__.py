"""Average effects: contrasts of adjusted arm means, in a stated population."""
