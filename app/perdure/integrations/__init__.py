"""What Perdure calls out to: models' providers, tools, the network, and file readers."""
