"""One look at the head of a source decides how all of it is read. Nothing else guesses."""
