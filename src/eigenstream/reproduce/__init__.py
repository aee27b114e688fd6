"""The papers' experiments, and the comparison that they leave out. All return plain data."""
