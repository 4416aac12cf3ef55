"""Turning a table's columns into labels and inputs."""
