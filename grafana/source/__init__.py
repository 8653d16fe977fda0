"""The dashboards, written with the Grafana Foundation SDK. `make dashboards` turns them into JSON."""
