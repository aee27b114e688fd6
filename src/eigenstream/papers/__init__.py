"""Both papers' settings and experiments, which return plain data, and the page that shows them."""
