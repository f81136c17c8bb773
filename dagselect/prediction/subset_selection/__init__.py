"""Best-subset and stepwise selection of predictors."""
