"""The papers' experiments, and the comparison that they leave out. All of them return plain data."""
