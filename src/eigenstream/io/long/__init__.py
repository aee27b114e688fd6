"""Sources that give one reading a row or message, on their way to the pivot."""
