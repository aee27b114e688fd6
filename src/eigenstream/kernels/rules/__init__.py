"""One file for each update rule, and the parts that some of them share."""
