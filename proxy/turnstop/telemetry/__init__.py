"""The event log and the metrics, both fed by one record per event."""
