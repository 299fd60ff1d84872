# helm install spillway deploy/helm/spillway --namespace kube-system --values example-values.yaml
image:
  repository: registry.example.com/acme/spillway

config:
  project: acme-prod
  pools:
    - name: base
      kind: fixed
      migs: [us-central1-a/base]
    - name: burst
      kind: elastic
      max: 30
      migs: [us-central1-a/burst-a, us-central1-b/burst-b]
  limits:
    cost_per_hour: 20

# Run on nodes that are never scaled down.
nodeSelector:
  node-role.kubernetes.io/control-plane: ""
