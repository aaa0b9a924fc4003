# A scheduler, four workers and one prediction job, over TLS, with the stores on S3.
#   ../tls/make-certificates.sh tls && rm tls/ca.key
#   kubectl create secret generic llknn-tls --from-file=tls
#   kubectl create secret generic llknn-s3 --from-env-file=FILE_OF_AWS_VARIABLES
#   kubectl apply -f llknn.yaml
apiVersion: v1
kind: Service
metadata: {name: llknn-scheduler}
spec:
  selector: {app: llknn-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llknn-scheduler}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: llknn-scheduler}}
  template:
    metadata: {labels: {app: llknn-scheduler}}
    spec:
      volumes: [{name: tls, secret: {secretName: llknn-tls}}]
      containers:
        - name: scheduler
          image: llknn:0.2.0
          command: [dask, scheduler, --protocol=tls, --port=8786,
                    --no-dashboard, "--dashboard-address=127.0.0.1:0",
                    --tls-ca-file=/tls/ca.pem, --tls-cert=/tls/scheduler.pem,
                    --tls-key=/tls/scheduler.key]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: llknn-worker}
spec:
  replicas: 4
  selector: {matchLabels: {app: llknn-worker}}
  template:
    metadata: {labels: {app: llknn-worker}}
    spec:
      volumes: [{name: tls, secret: {secretName: llknn-tls}}]
      containers:
        - name: worker
          image: llknn:0.2.0
          command: [dask, worker, "tls://llknn-scheduler:8786", --nthreads=4, --memory-limit=8GiB,
                    --no-dashboard, "--dashboard-address=127.0.0.1:0",
                    --tls-ca-file=/tls/ca.pem, --tls-cert=/tls/worker.pem,
                    --tls-key=/tls/worker.key]
          resources: {limits: {cpu: "4", memory: 8Gi}}
          envFrom: [{secretRef: {name: llknn-s3}}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: llknn-predict}
spec:
  # Each retry resumes the run.
  backoffLimit: 6
  template:
    spec:
      restartPolicy: OnFailure
      volumes: [{name: tls, secret: {secretName: llknn-tls}}]
      containers:
        - name: driver
          image: llknn:0.2.0
          command: [llknn, predict, "s3://bucket/model.zarr", "s3://bucket/data.zarr",
                    "--out=s3://bucket/run.zarr", "--cluster=tls://llknn-scheduler:8786",
                    --timeout=600, --tls-ca-file=/tls/ca.pem, --tls-cert=/tls/client.pem,
                    --tls-key=/tls/client.key]
          envFrom: [{secretRef: {name: llknn-s3}}]
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
