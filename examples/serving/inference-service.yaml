# Serves model.bxw from a volume claim called "models", on two to ten pods. Put your own image in, and then:
#
#   kubectl apply -f examples/serving/inference-service.yaml
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: detector
  annotations:
    prometheus.kserve.io/port: "8000"
    prometheus.kserve.io/path: /metrics
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 10
    # After SIGTERM, a request has 30 seconds each to get its turn, to run, and to be read.
    terminationGracePeriodSeconds: 100
    containers:
      - name: kserve-container
        image: registry.example.com/boxwright:0.1.0
        args: [/mnt/models/model.bxw]
        env:
          # KServe puts what is there into /mnt/models.
          - name: STORAGE_URI
            value: pvc://models/detector
        # KServe routes to one port. For gRPC, use containerPort 8001 with the name h2c.
        ports:
          - containerPort: 8000
            protocol: TCP
        readinessProbe:
          httpGet:
            path: /v2/health/ready
            port: 8000
        livenessProbe:
          httpGet:
            path: /v2/health/live
            port: 8000
          initialDelaySeconds: 20
        # The server starts as many threads as the CPU limit can keep busy.
        resources:
          requests: { cpu: "2", memory: 4Gi }
          limits: { cpu: "2", memory: 4Gi }
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
