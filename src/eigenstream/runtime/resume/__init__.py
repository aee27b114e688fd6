"""Which rows of a file a model has learnt already."""
