# Bring your own Postgres, and the Secret `perdure`: see docs/operating/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: perdure
resources:
  - migrate.yaml
  - api.yaml
  - worker.yaml
  - autoscaling.yaml
images:
  - {name: perdure, newName: registry.example.com/perdure, newTag: 0.1.0}
configMapGenerator:  # its name carries a hash, so a change rolls the pods
  - {name: perdure-config, files: [perdure.yaml]}
patches:
  - {path: pod.yaml, target: {kind: Deployment}}
  - {path: pod.yaml, target: {kind: Job}}
