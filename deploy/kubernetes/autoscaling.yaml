# The API scales on CPU, and workers on the queue. A pod opens up to 22 connections to Postgres, so
# raise the maxima only with max_connections, or behind a pooler.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: perdure-api}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: perdure-api}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
---
# KEDA 2.17 or newer. It reads the API's /metrics itself, so this needs no Prometheus.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: perdure-worker}
spec:
  scaleTargetRef: {name: perdure-worker}
  minReplicaCount: 2  # never 0: workers also ring timers
  maxReplicaCount: 8
  triggers:
    - name: queued
      type: metrics-api
      authenticationRef: {name: perdure-metrics}
      metadata:
        url: http://perdure-api.perdure:8420/metrics
        authMode: bearer
        format: prometheus
        valueLocation: perdure_queue_depth
        targetValue: "50"
    # An empty queue does not mean idle workers, so this keeps the busy ones.
    - name: running
      type: metrics-api
      authenticationRef: {name: perdure-metrics}
      metadata:
        url: http://perdure-api.perdure:8420/metrics
        authMode: bearer
        format: prometheus
        valueLocation: perdure_executions_open{status="running"}
        targetValue: "200"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: perdure-metrics}
spec:
  secretTargetRef: [{parameter: token, name: perdure-metrics, key: key}]
