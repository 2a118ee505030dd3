# Trains on two pods. When one fails, both stop and start again, and the run resumes.
# Raise `runtime.cluster_timeout` if pods can be scheduled minutes apart. This has not been run on a real cluster.
apiVersion: v1
kind: Service
metadata: {name: train}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: train}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: train
      restartPolicy: OnFailure
      containers:
        - name: pipe
          image: registry.example/your-image
          command: [pipe, run, pipe.yaml, --output, "s3://bucket/runs/first", --resume]
          resources: {limits: {nvidia.com/gpu: 4}}
          env:
            - {name: PIPE_TRUSTED_NETWORK, value: "1"}
            - name: INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: TF_CONFIG
              value: >-
                {"cluster": {"worker": ["train-0.train:2222", "train-1.train:2222"]},
                "task": {"type": "worker", "index": $(INDEX)}}
