# The actions that the flows in this folder call. From the root of a clone, start a server:
#   perdure serve --config examples/flows/perdure.yaml
# That stores none of the flows. docs/reference/flows.md shows how to store one and run it.
plugins: [office]
