"""The anomaly monitor's arithmetic."""
