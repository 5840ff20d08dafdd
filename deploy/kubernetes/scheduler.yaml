# Two schedulers on one durable Redis. The standby doesn't listen, so it is never ready, and the service leads to the other.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: labtide-scheduler
spec:
  replicas: 2
  strategy: {type: Recreate}    # a rolling update would wait for the standby for ever
  selector: {matchLabels: {app: labtide-scheduler}}
  template:
    metadata:
      labels: {app: labtide-scheduler}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false    # their variables would begin with LABTIDE_
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: labtide-scheduler}}
      containers:
        - name: scheduler
          image: labtide
          command:    # a Ray driver must be on a node, so each pod is one, without CPUs for workers
            - sh
            - -ec
            - |
              umask 077
              mkdir -p "$LABTIDE_HOME/access"
              cp /srv/keys/* "$LABTIDE_HOME/access"
              ray start --address labtide-head-svc:6379 --num-cpus 0 --object-store-memory 268435456
              exec labtide serve --ray labtide-head-svc:6379 --listen 0.0.0.0 --port 7464 --http-port 7465 --log json
          env:
            - {name: RAY_AUTH_MODE, value: token}
            - name: RAY_AUTH_TOKEN
              valueFrom: {secretKeyRef: {name: labtide, key: ray-token}}
            - name: LABTIDE_STORE
              valueFrom: {secretKeyRef: {name: labtide, key: store}}
            - name: LABTIDE_WEBHOOK
              valueFrom: {secretKeyRef: {name: labtide, key: webhook, optional: true}}
            - name: LABTIDE_LLM_API_KEY
              valueFrom: {secretKeyRef: {name: labtide, key: llm-key, optional: true}}
          ports:
            - {name: grpc, containerPort: 7464}
            - {name: https, containerPort: 7465}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            failureThreshold: 2
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /srv/keys, readOnly: true}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: keys
          secret: {secretName: labtide-keys, defaultMode: 0440}
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: labtide
spec:
  type: LoadBalancer
  selector: {app: labtide-scheduler}
  ports:
    - {name: grpc, port: 7464}
    - {name: https, port: 7465}
---
# The scheduler's two ports have TLS and tokens. Those of its Ray node are for the lab's own pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: labtide-scheduler
spec:
  podSelector: {matchLabels: {app: labtide-scheduler}}
  ingress:
    - ports: [{port: 7464}, {port: 7465}]
    - from:
        - podSelector: {matchLabels: {ray.io/cluster: labtide}}
        - podSelector: {matchLabels: {app: labtide-scheduler}}
