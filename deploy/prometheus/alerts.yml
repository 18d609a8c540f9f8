# With --workers, every series has a `worker` label, so each rule aggregates.
groups:
  - name: warmlane-gateways
    rules:
      - alert: WarmlaneDown
        expr: up{job="warmlane"} == 0 or absent(up{job="warmlane"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot scrape {{ or $labels.instance `any gateway` }}."
          description: Check the process, the admin key and server.allowed_hosts.

      - alert: WarmlaneRequestsFailing
        expr: |
          sum by (code) (
            rate(warmlane_refusals_total{code=~"upstream_failed|pinned_upstream_failed|fleet_overloaded"}[5m])
          ) > 1 / 60
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "More than one request a minute gets {{ $labels.code }}."
          description: No upstream could take them. Run `warmlane doctor`, or add capacity.

      - alert: WarmlaneInternalErrors
        # The series is born at 1, which `increase` does not see.
        expr: |
          count by (instance) (
            increase(warmlane_refusals_total{code="internal_error"}[10m]) > 0
            or warmlane_refusals_total{code="internal_error"}
              unless last_over_time(warmlane_refusals_total{code="internal_error"}[1h] offset 10m)
          )
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} failed a request by a fault of its own."
          description: Its log has the details.

  - name: warmlane-stores
    rules:
      - alert: WarmlaneStateDown
        expr: min by (instance) (warmlane_state_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the shared state."
          description: Requests still flow, with fewer hits. Pings and new rentals have stopped.

      - alert: WarmlaneLedgerDown
        expr: min by (instance) (warmlane_ledger_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write to the ledger."
          description: Requests still flow. Rows wait, and are lost once there is no room for more.

      - alert: WarmlaneLedgerBehind
        expr: sum by (instance) (warmlane_ledger_waiting_rows) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More than 10,000 rows wait at {{ $labels.instance }}."
          description: Reports leave them out until they are written. Check the database.

      - alert: WarmlaneLedgerLosingRows
        expr: sum by (instance) (increase(warmlane_ledger_dropped_rows_total[10m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is losing ledger rows."
          description: Reports will understate spend. Check the database and the gateway's disk.

  - name: warmlane-upstreams
    rules:
      - alert: WarmlaneUpstreamDown
        expr: min by (upstream) (warmlane_upstream_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.upstream }} cannot be reached."
          description: Its conversations go to other targets, where they start cold.

      - alert: WarmlaneUpstreamErrors
        expr: |
          (sum by (upstream) (rate(warmlane_attempts_total{result=~"error|failed|cut"}[5m])) > 1 / 60)
          / sum by (upstream) (rate(warmlane_attempts_total{result=~"ok|error|failed|cut"}[5m]))
          > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over a tenth of the attempts at {{ $labels.upstream }} fail."
          description: Rate limits and clients' bad requests count too. The ledger has each status.

      - alert: WarmlaneFleetSaturated
        expr: sum(warmlane_held_requests) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Requests have been waiting for a fleet for 15 minutes.
          description: "`warmlane replay` sizes a fleet from the ledger."

  - name: warmlane-caching
    rules:
      - alert: WarmlaneCachingFault
        expr: max by (kind, subject) (warmlane_alert) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} for {{ $labels.subject }}."
          description: The gateway's own dashboard gives the figures and the fix.

      - alert: WarmlaneMissesCostly
        expr: |
          (sum by (tenant) (increase(warmlane_lost_usd_total[1h])) > 1)
          / sum by (tenant) (increase(warmlane_cost_usd_total[1h]))
          > 0.25
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Misses cost over a quarter of the spend of {{ or $labels.tenant `the gateway` }}."
          description: "`warmlane report --since 1h` ranks the causes, each with its fix."
