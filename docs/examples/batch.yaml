# Jobs that can wait a minute for a node, and that should not pay for an idle one.
#
# Nothing is kept spare. Spot grows first, and on-demand only while Spot is out of stock or at its max.
# A running Job is never evicted to save money, so each node goes shortly after its last Job ends.
project: acme-prod
pools:
  - name: base
    kind: fixed
    migs: [us-central1-a/base]
  - name: spot
    kind: elastic
    class: batch
    priority: 1
    max: 100
    migs: [us-central1-a/spot-a, us-central1-b/spot-b]
  - name: on-demand
    kind: elastic
    class: batch
    max: 20
    migs: [us-central1-a/on-demand]
limits:
  cost_per_hour: 25             # a flood of Jobs queues instead of running up the bill
