# For the KubeRay operator. The planners run on its GPU workers.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: labtide
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      port: "6379"
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000}
        containers:
          - name: ray-head
            image: labtide
            env: &env
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: labtide, key: ray-token}}
              - name: LABTIDE_LLM_API_KEY    # the LLM worker may run on any node
                valueFrom: {secretKeyRef: {name: labtide, key: llm-key, optional: true}}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {memory: 4Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams:
        num-gpus: "1"
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: labtide
              env: *env
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi, nvidia.com/gpu: "1"}
---
# Ray's ports are for the lab's own pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: labtide-ray
spec:
  podSelector: &ray {matchLabels: {ray.io/cluster: labtide}}
  ingress:
    - from:
        - podSelector: *ray
        - podSelector: {matchLabels: {app: labtide-scheduler}}
