"""The estimators: parameters and fitted attributes."""
