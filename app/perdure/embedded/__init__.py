"""What Perdure fetches and runs for itself, so that it needs nothing else to be installed.

`postgres.py` is the private database, `llama.py` the local model, and `embeddings.py` the local
embedding model. The other modules fetch and look after their programs, weights and folders. For the
local model, `engine.py` finds the program and `weights.py` the model's file.
"""
