apiVersion: apps/v1
kind: Deployment
metadata: {name: perdure-api}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: api}
  template:
    metadata:
      labels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: api}
    spec:
      containers:
        - name: perdure
          args: [serve, --host, 0.0.0.0, --workers, "0"]
          ports: [{name: http, containerPort: 8420}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 90}
          # Not /readyz: restarting does not mend a database that is down.
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}  # until the Service has let go of it
---
apiVersion: v1
kind: Service
metadata: {name: perdure-api}
spec:
  selector: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: api}
  ports: [{name: http, port: 8420, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: perdure-api}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: api}
