"""What actions run on: HTTP endpoints and plugins' functions."""
