"""What an action is: its spec, policies and context, and the built-in ones."""
