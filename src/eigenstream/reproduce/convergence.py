from eigenstream.papers.convergence import figure_3

__all__ = ["figure_3"]
