# Many services whose demand rises and falls together, with room sized from the cluster's recent growth.
#
# benchmarks/headroom.py measures this file's class and headroom.
project: acme-prod
pools:
  - name: base
    kind: fixed
    migs: [us-central1-a/base]
  - {name: standard-4, kind: elastic, class: online, max: 30, migs: [us-central1-a/standard-4]}
  - {name: standard-16, kind: elastic, class: online, max: 30, migs: [us-central1-a/standard-16]}
headroom:
  - name: growth
    cpu: 3                      # the size of the larger pods: room for these also admits smaller ones
    memory: 10Gi
    pods: 35% of growth
