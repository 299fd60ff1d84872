# Many services whose demand rises and falls together, with room sized from the cluster's recent growth.
#
# The forecast decides when spare nodes are worth keeping, so no timer keeps them any longer.
# benchmarks/headroom.py measures this file's settings.
project: acme-prod
pools:
  - name: base
    kind: fixed
    migs: [us-central1-a/base]
  - name: burst
    kind: elastic
    class: online
    idle_time: 0s
    cooldown: 0s
    disruption_budget: 20%
    thrift: 3                   # after a spike, move pods off thinned nodes sooner
    max: 30
    migs: [us-central1-a/burst-a, us-central1-b/burst-b]
headroom:
  - name: growth
    cpu: 3                      # the size of the largest pods, so that any of them can take the room
    memory: 10Gi
    pods: 30% of growth
features:
  replace: false                # where demand swings within minutes, a swap is out of date before it pays
