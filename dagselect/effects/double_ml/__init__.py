"""Double machine learning: cross-fitted nuisance functions and an orthogonal score."""
