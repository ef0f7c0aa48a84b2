# perdure serve --config examples/flows/perdure.yaml
plugins: [office]
