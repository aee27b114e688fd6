"""scikit-learn estimators: they validate input, own the state and call a kernel."""

#: Whether the models are built on scikit-learn's classes; see ``estimator``.
uses_sklearn = True
