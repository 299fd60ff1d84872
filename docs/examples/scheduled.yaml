# Demand that follows the clock: CI runners for an office in Berlin, and a month-end run.
#
# Three nodes are ordered at 07:55 on working days, and kept until 18:00 however idle they are.
# Where the two windows overlap, the higher minimum counts. Outside both, the pool can reach zero.
project: acme-prod
pools:
  - name: base
    kind: fixed
    migs: [europe-west3-a/base]
  - name: office
    kind: elastic
    class: scheduled
    max: 30
    migs: [europe-west3-a/office-a, europe-west3-b/office-b]
    schedules:
      - {cron: "0 8 * * 1-5", duration: 10h, timezone: Europe/Berlin, min: 3}
      - {cron: "0 16 L * *", duration: 6h, timezone: Europe/Berlin, min: 12, lead: 10m}
    utilisation: {above: 80%, target: 65%}    # on a busy day, grow before pods have to wait
headroom:
  - name: runner                # by day, the next two builds start at once
    cpu: 2
    memory: 4Gi
    pods: 2
    schedules:
      - {cron: "0 8 * * 1-5", duration: 10h, timezone: Europe/Berlin}
