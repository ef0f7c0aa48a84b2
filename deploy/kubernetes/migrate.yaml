# Until this has run, new pods refuse the old schema and are restarted.
apiVersion: batch/v1
kind: Job
metadata: {name: perdure-migrate}
spec:
  ttlSecondsAfterFinished: 300  # a Job cannot be changed, so it makes way for the next release's
  template:
    metadata:
      labels: {app.kubernetes.io/name: perdure, app.kubernetes.io/component: migrate}
    spec:
      restartPolicy: OnFailure
      containers:
        - {name: perdure, args: [migrate]}
