"""Giving a job to a remote agent over A2A 1.0."""
