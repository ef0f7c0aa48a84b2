# What every pod has. kustomization.yaml lays it over both Deployments and the Job.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # or a Service's name becomes a PERDURE_* variable
      terminationGracePeriodSeconds: 30  # above PERDURE_DRAIN_SECONDS, and 3 to hand over
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: perdure
          image: perdure
          envFrom: [{secretRef: {name: perdure}}]
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}  # none for CPU: a throttled worker misses its heartbeats
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/perdure, readOnly: true}
            - {name: home, mountPath: /var/lib/perdure}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: perdure-config}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
