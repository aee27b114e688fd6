"""scikit-learn estimators: they validate input, own the state and call a kernel."""
