# Push the image of deploy/Dockerfile where the cluster can pull it, name it below, and provide the
# volume claim fedray-runs. Only the head mounts it: workers need no shared disk.
# It needs KubeRay 1.5.1 or later.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: fedray
spec:
  entrypoint: >-
    fedray sweep examples/attacks-by-defenses --out /runs/attacks-by-defenses
    --set resources.gpus_per_actor=0.25 --metrics-port 9464 --metrics-host 0.0.0.0
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      # It runs only the driver. Each run's server goes where its client actors are.
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/name: fedray}
        spec:
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: head
              image: fedray:latest
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: fedray-metrics, containerPort: 9464}
              resources:
                limits: {cpu: "2", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: fedray-runs}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: fedray:latest
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
