# Many small services that restart cheaply, as in a staging cluster. The bill matters more than a move.
#
# Several machine shapes give Spillway something to choose from, and `dense` lets it move pods for
# smaller savings than the other classes do. PodDisruptionBudgets still have the last word.
project: acme-staging
pools:
  - name: base
    kind: fixed
    migs: [us-central1-a/base]
  - {name: standard-4, kind: elastic, class: dense, max: 20, migs: [us-central1-a/standard-4]}
  - {name: standard-16, kind: elastic, class: dense, max: 10, migs: [us-central1-a/standard-16]}
  - {name: highmem-4, kind: elastic, class: dense, max: 10, migs: [us-central1-a/highmem-4]}
  - {name: highcpu-8, kind: elastic, class: dense, max: 10, migs: [us-central1-a/highcpu-8]}
