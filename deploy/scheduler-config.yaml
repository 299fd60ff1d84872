# kube-scheduler --config for Spillway's extender. Turn the extender on with `load.extender: {}`.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  # With --config, the scheduler ignores its --kubeconfig flag. This is kubeadm's path.
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  # Loopback reaches Spillway when both run on the host network of one control-plane node.
  # Otherwise put the address of a Service here, and set load.extender.listen to match.
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    # Enough to outweigh the scheduler's own preference for nodes with few requests.
    weight: 5
    # Send node names, not whole nodes.
    nodeCacheCapable: true
    # Pods are scheduled as usual while Spillway is down.
    ignorable: true
    httpTimeout: 1s
