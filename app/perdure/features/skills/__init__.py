"""Skills: installing and trusting them, and running their scripts and servers."""
