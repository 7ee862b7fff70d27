"""Linear discriminants, from summaries of the classes."""
