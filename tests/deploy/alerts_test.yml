# For `promtool test rules`. Each series has one sample a minute, and a healthy twin that must stay quiet.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="warmlane", instance="a"}', values: 1 0 1 0x5 }
      - { series: 'up{job="warmlane", instance="b"}', values: 1x8 }
      - { series: 'up{job="other", instance="c"}', values: 0x8 }
    alert_rule_test:
      - { alertname: WarmlaneDown, eval_time: 4m }
      - alertname: WarmlaneDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: warmlane, instance: a }
            exp_annotations:
              summary: Prometheus cannot scrape a.
              description: &down Check the process, the admin key and server.allowed_hosts.

  - interval: 1m
    input_series:
      - { series: 'up{job="misspelt", instance="a"}', values: 1x5 }
    alert_rule_test:
      - alertname: WarmlaneDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: warmlane }
            exp_annotations: { summary: Prometheus cannot scrape any gateway., description: *down }

  - interval: 1m
    input_series:
      - { series: 'warmlane_refusals_total{code="upstream_failed", worker="0"}', values: 0x10 0+1x20 }
      - { series: 'warmlane_refusals_total{code="upstream_failed", worker="1"}', values: 0x10 0+1x20 }
      - { series: 'warmlane_refusals_total{code="fleet_overloaded"}', values: 0+0.5x30 }
      - { series: 'warmlane_refusals_total{code="invalid_api_key"}', values: 0+100x30 }
    alert_rule_test:
      - { alertname: WarmlaneRequestsFailing, eval_time: 15m }
      - alertname: WarmlaneRequestsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, code: upstream_failed }
            exp_annotations:
              summary: More than one request a minute gets upstream_failed.
              description: No upstream could take them. Run `warmlane doctor`, or add capacity.

  - interval: 1m
    input_series:
      - { series: 'warmlane_refusals_total{instance="a", code="internal_error"}', values: _x5 1x24 2x20 }
      - { series: 'warmlane_refusals_total{instance="b", code="invalid_json"}', values: 0+1x50 }
    alert_rule_test:
      - { alertname: WarmlaneInternalErrors, eval_time: 4m }
      - alertname: WarmlaneInternalErrors
        eval_time: 5m
        exp_alerts: &internal
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a failed a request by a fault of its own.
              description: Its log has the details.
      - { alertname: WarmlaneInternalErrors, eval_time: 20m }
      - { alertname: WarmlaneInternalErrors, eval_time: 31m, exp_alerts: *internal }

  - interval: 1m
    input_series:
      - { series: 'warmlane_state_up{instance="a", worker="0"}', values: 1 0x20 }
      - { series: 'warmlane_state_up{instance="a", worker="1"}', values: 1x20 }
      - { series: 'warmlane_state_up{instance="b"}', values: 1 0 1x20 }
      - { series: 'warmlane_ledger_up{instance="a", worker="0"}', values: 1 0x20 }
      - { series: 'warmlane_ledger_up{instance="a", worker="1"}', values: 1x20 }
      - { series: 'warmlane_ledger_up{instance="b"}', values: 1 0 1x20 }
      - { series: 'warmlane_ledger_waiting_rows{instance="a", worker="0"}', values: 6000x20 }
      - { series: 'warmlane_ledger_waiting_rows{instance="a", worker="1"}', values: 6000x20 }
      - { series: 'warmlane_ledger_waiting_rows{instance="b"}', values: 9000x20 }
      - { series: 'warmlane_ledger_dropped_rows_total{instance="a", worker="0"}', values: 0x4 3x20 }
      - { series: 'warmlane_ledger_dropped_rows_total{instance="b"}', values: 7x10 0x10 } # a restart
    alert_rule_test:
      - { alertname: WarmlaneStateDown, eval_time: 2m }
      - alertname: WarmlaneStateDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot reach the shared state.
              description: Requests still flow, with fewer hits. Pings and new rentals have stopped.
      - { alertname: WarmlaneLedgerDown, eval_time: 5m }
      - alertname: WarmlaneLedgerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a cannot write to the ledger.
              description: Requests still flow. Rows wait, and are lost once there is no room for more.
      - { alertname: WarmlaneLedgerBehind, eval_time: 14m }
      - alertname: WarmlaneLedgerBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: More than 10,000 rows wait at a.
              description: Reports leave them out until they are written. Check the database.
      - { alertname: WarmlaneLedgerLosingRows, eval_time: 4m }
      - alertname: WarmlaneLedgerLosingRows
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: a is losing ledger rows.
              description: Reports will understate spend. Check the database and the gateway's disk.
      - { alertname: WarmlaneLedgerLosingRows, eval_time: 18m }

  - interval: 1m
    input_series:
      - { series: 'warmlane_upstream_up{upstream="x", instance="a"}', values: 1 0x10 }
      - { series: 'warmlane_upstream_up{upstream="x", instance="b"}', values: 1x10 }
      - { series: 'warmlane_upstream_up{upstream="y", instance="a"}', values: 0 0 1x10 }
    alert_rule_test:
      - { alertname: WarmlaneUpstreamDown, eval_time: 5m }
      - alertname: WarmlaneUpstreamDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: x }
            exp_annotations:
              summary: x cannot be reached.
              description: Its conversations go to other targets, where they start cold.

  - interval: 1m
    input_series:
      - { series: 'warmlane_attempts_total{upstream="x", result="ok"}', values: 0+80x20 }
      - { series: 'warmlane_attempts_total{upstream="x", result="error"}', values: 0+6x20 }
      - { series: 'warmlane_attempts_total{upstream="x", result="cut"}', values: 0+6x20 }
      - { series: 'warmlane_attempts_total{upstream="x", result="ping"}', values: 0+900x20 }
      - { series: 'warmlane_attempts_total{upstream="sound", result="ok"}', values: 0+95x20 }
      - { series: 'warmlane_attempts_total{upstream="sound", result="failed"}', values: 0+5x20 }
      - { series: 'warmlane_attempts_total{upstream="sound", result="abandoned"}', values: 0+50x20 }
      - { series: 'warmlane_attempts_total{upstream="idle", result="error"}', values: 0+0.5x20 }
    alert_rule_test:
      - { alertname: WarmlaneUpstreamErrors, eval_time: 9m }
      - alertname: WarmlaneUpstreamErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: x }
            exp_annotations:
              summary: Over a tenth of the attempts at x fail.
              description: Rate limits and clients' bad requests count too. The ledger has each status.

  - interval: 1m
    input_series:
      - { series: 'warmlane_held_requests{place="room"}', values: 3x9 0 3x20 }
      - { series: 'warmlane_held_requests{place="queue"}', values: 0x30 }
    alert_rule_test:
      - { alertname: WarmlaneFleetSaturated, eval_time: 20m }
      - alertname: WarmlaneFleetSaturated
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Requests have been waiting for a fleet for 15 minutes.
              description: "`warmlane replay` sizes a fleet from the ledger."

  - interval: 1m
    input_series:
      - { series: 'warmlane_alert{instance="a", kind="hit_rate_drop", subject="m"}', values: _ 1 1 stale }
      - { series: 'warmlane_alert{instance="b", kind="hit_rate_drop", subject="m"}', values: _ 1 1 stale }
    alert_rule_test:
      - alertname: WarmlaneCachingFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, kind: hit_rate_drop, subject: m }
            exp_annotations:
              summary: hit_rate_drop for m.
              description: The gateway's own dashboard gives the figures and the fix.
      - { alertname: WarmlaneCachingFault, eval_time: 3m }

  - interval: 1m
    input_series:
      - { series: 'warmlane_cost_usd_total{basis="billed"}', values: 0+0.5x90 }
      - { series: 'warmlane_cost_usd_total{basis="computed"}', values: 0+0.5x90 }
      - { series: 'warmlane_lost_usd_total{cause="expired"}', values: 0+0.3x90 }
      - { series: 'warmlane_cost_usd_total{tenant="thrifty"}', values: 0+1x90 }
      - { series: 'warmlane_lost_usd_total{tenant="thrifty"}', values: 0+0.2x90 }
      - { series: 'warmlane_cost_usd_total{tenant="small"}', values: 0+0.01x90 }
      - { series: 'warmlane_lost_usd_total{tenant="small"}', values: 0+0.01x90 }
    alert_rule_test:
      - { alertname: WarmlaneMissesCostly, eval_time: 30m }
      - alertname: WarmlaneMissesCostly
        eval_time: 80m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Misses cost over a quarter of the spend of the gateway.
              description: "`warmlane report --since 1h` ranks the causes, each with its fix."
