"""The documented home of the first paper's Figure 3. The experiments are in ``papers``."""
