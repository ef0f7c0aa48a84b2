"""The models, actions, agents and flows that the configuration and its plugins define."""
