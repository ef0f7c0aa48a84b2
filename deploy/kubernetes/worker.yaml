apiVersion: apps/v1
kind: Deployment
metadata: {name: perdure-worker}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: worker}
    spec:
      containers:
        - name: perdure
          args: [worker]
          env:
            - {name: PERDURE_METRICS_HOST, value: 0.0.0.0}
            - {name: PERDURE_METRICS_PORT, value: "9420"}
          ports: [{name: http, containerPort: 9420}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
          # Not /readyz: through an outage a worker holds results that a restart would lose.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: perdure-worker}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: worker}
