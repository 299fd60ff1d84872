# The Deployment and HorizontalPodAutoscaler that online.yaml keeps room for.
#
# The HPA adds at most 20% or two pods a minute, which is the room kept and about the time a node takes
# to boot. So each step lands on free room, and the room is back for the next.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:stable
          resources:
            requests: {cpu: 600m, memory: 1000Mi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: default}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 3
  maxReplicas: 100
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
  behavior:
    scaleUp:
      selectPolicy: Max
      policies:
        - {type: Percent, value: 20, periodSeconds: 60}
        - {type: Pods, value: 2, periodSeconds: 60}
