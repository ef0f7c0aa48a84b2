"""Who is calling and what they may do: API keys, operators' tokens and browsers' tokens."""
