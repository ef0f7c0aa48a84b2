"""JSON Schema: checking values, explaining violations, and bounding the cost of both."""
