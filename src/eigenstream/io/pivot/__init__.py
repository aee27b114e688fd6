"""Single readings (time, tag, value) into samples, by one rule for files and live sources."""
