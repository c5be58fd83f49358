# For `promtool test rules`. The relay "well" must raise nothing; each other one has one fault.
rule_files: [../../config/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="bird-relay",instance="well"}', values: 1x70 }
      - { series: 'bird_relay_drain_paused{instance="well",cause="outage"}', values: 0x6 1 1 1 1 0x60 }
      - { series: 'bird_relay_queue_oldest_age_seconds{instance="well"}', values: 600x70 }
      - { series: 'bird_relay_queue_requests{instance="well",state="waiting"}', values: 900x70 }
      - { series: 'bird_relay_queue_requests{instance="well",state="failed"}', values: 0x70 }
      - { series: 'bird_relay_spool_bytes{instance="well"}', values: 70x70 }
      - { series: 'bird_relay_spool_receipt_bytes{instance="well"}', values: 0x70 }
      - { series: 'bird_relay_spool_max_bytes{instance="well"}', values: 100x70 }
      - { series: 'bird_relay_cluster_redis_up{instance="well"}', values: 1x70 }
      - { series: 'bird_relay_spool_full_principals{instance="well"}', values: 0x70 }
      - { series: 'bird_relay_dropped_lines_total{instance="well",stream="stderr"}', values: 40x70 }
      - { series: 'bird_relay_quarantined_requests{instance="well",rule="brake"}', values: 0x70 }
      - { series: 'bird_relay_rule_deferred_total{instance="well",rule="brake"}', values: 7x70 }
      - { series: 'bird_relay_quarantined_requests{instance="looping",rule="brake"}', values: 3x70 }
      - { series: 'bird_relay_quarantined_requests{instance="stopped"}', values: 1x70 }
      - { series: 'bird_relay_rule_deferred_total{instance="eager",rule="slow"}', values: 0x5 9x64 }
      - { series: 'bird_relay_spool_full_principals{instance="greedy"}', values: 1x70 }
      - { series: 'bird_relay_dropped_lines_total{instance="unread",stream="stderr"}', values: 0x5 40x64 }
      - { series: 'up{job="bird-relay",instance="down"}', values: 0x70 }
      - { series: 'bird_relay_drain_paused{instance="stalled",cause="outage"}', values: 1x7 0x62 }
      - { series: 'bird_relay_drain_paused{instance="stalled",cause="account"}', values: 0x7 1x62 }
      - { series: 'bird_relay_upstream_paused{instance="stalled",upstream="bird",cause="account"}', values: 0x7 1x62 }
      - { series: 'bird_relay_upstream_paused{instance="cut off",upstream="office",cause="outage"}', values: 1x70 }
      - { series: 'bird_relay_upstream_paused{instance="orphaned",upstream="eu",cause="removed"}', values: 1x70 }
      - { series: 'bird_relay_upstream_paused{instance="one",upstream="eu",cause="operator"}', values: 1x70 }
      - { series: 'bird_relay_upstream_paused{instance="forgotten",upstream="bird",cause="operator"}', values: 1x70 }
      - { series: 'bird_relay_drain_paused{instance="forgotten",cause="operator"}', values: 1x70 }
      - { series: 'bird_relay_queue_oldest_age_seconds{instance="old"}', values: 3600+60x70 }
      - { series: 'bird_relay_queue_requests{instance="parked",state="parked"}', values: 1x70 }
      - { series: 'bird_relay_spool_bytes{instance="bytes"}', values: 41x70 }
      - { series: 'bird_relay_spool_receipt_bytes{instance="bytes"}', values: 40x70 }
      - { series: 'bird_relay_spool_max_bytes{instance="bytes"}', values: 100x70 }
      - { series: 'bird_relay_spool_messages{instance="count"}', values: 81x70 }
      - { series: 'bird_relay_spool_max_messages{instance="count"}', values: 100x70 }
      - { series: 'bird_relay_spool_free_bytes{instance="disk"}', values: 300x70 }
      - { series: 'bird_relay_spool_min_free_bytes{instance="disk"}', values: 100x70 }
      - { series: 'bird_relay_spool_full{instance="full"}', values: 1x70 }
      - { series: 'bird_relay_cluster_redis_up{instance="alone"}', values: 0x70 }
      - { series: 'bird_relay_cluster_absent_relays{instance="bereft"}', values: 1x70 }
      - { series: 'bird_relay_reload_failed{instance="stale"}', values: 1x70 }
      - { series: 'bird_relay_history_fault{instance="amnesiac"}', values: 1x70 }
      - { series: 'bird_relay_pickup_files{instance="well",state="waiting"}', values: 3x70 }
      - { series: 'bird_relay_pickup_files{instance="aside",state="failed"}', values: 1x70 }
      - { series: 'bird_relay_pickup_stuck_folders{instance="unmounted"}', values: 1x70 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="BirdRelayPickup",instance="aside"}' }
          - { value: 1, labels: '{alertname="BirdRelayPickup",instance="unmounted"}' }
          - { value: 1, labels: '{alertname="BirdRelayDown",instance="down"}' }
          - { value: 1, labels: '{alertname="BirdRelayDrainPaused",instance="stalled"}' }
          - { value: 1, labels: '{alertname="BirdRelayUpstreamPaused",instance="cut off"}' }
          - { value: 1, labels: '{alertname="BirdRelayUpstreamPaused",instance="orphaned"}' }
          - { value: 1, labels: '{alertname="BirdRelayOldMail",instance="old"}' }
          - { value: 1, labels: '{alertname="BirdRelayFailedMail",instance="parked"}' }
          - { value: 1, labels: '{alertname="BirdRelayQuarantinedMail",instance="looping"}' }
          - { value: 1, labels: '{alertname="BirdRelayQuarantinedMail",instance="stopped"}' }
          - { value: 1, labels: '{alertname="BirdRelayRuleDeferring",instance="eager"}' }
          - { value: 1, labels: '{alertname="BirdRelaySpoolFilling",instance="bytes"}' }
          - { value: 1, labels: '{alertname="BirdRelaySpoolFilling",instance="count"}' }
          - { value: 1, labels: '{alertname="BirdRelaySpoolFilling",instance="disk"}' }
          - { value: 1, labels: '{alertname="BirdRelaySpoolFull",instance="full"}' }
          - { value: 1, labels: '{alertname="BirdRelayPrincipalFull",instance="greedy"}' }
          - { value: 1, labels: '{alertname="BirdRelayLinesDropped",instance="unread"}' }
          - { value: 1, labels: '{alertname="BirdRelayRedisDown",instance="alone"}' }
          - { value: 1, labels: '{alertname="BirdRelayPeerGone",instance="bereft"}' }
          - { value: 1, labels: '{alertname="BirdRelayReloadFailed",instance="stale"}' }
          - { value: 1, labels: '{alertname="BirdRelayHistoryFault",instance="amnesiac"}' }
      - expr: count by (alertname) (ALERTS{alertstate="firing",instance=~"forgotten|one"})
        eval_time: 65m
        exp_samples:
          - { value: 2, labels: '{alertname="BirdRelayLeftPaused"}' }
    alert_rule_test:
      - alertname: BirdRelayQuarantinedMail
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: looping, rule: brake, severity: warning }
            exp_annotations:
              summary: looping has mail that the rule "brake" has quarantined
              description: &advice "`bird-relay queue list --state quarantined` shows it. Release or delete it."
          - exp_labels: { instance: stopped, severity: warning }
            exp_annotations:
              summary: stopped has mail that its operator has quarantined
              description: *advice
  # Each sends 100 recipients a minute, but for "small". Only at two does the share of failures jump.
  - interval: 1m
    input_series:
      - { series: 'bird_relay_recipients_sent_total{instance="jump"}', values: 0+100x300 }
      - { series: 'bird_relay_delivery_failures_total{instance="jump",kind="bounced"}', values: 0+1x240 240+15x59 }
      - { series: 'bird_relay_delivery_failures_total{instance="jump",kind="rejected"}', values: 0x240 0+15x59 }
      - { series: 'bird_relay_recipients_sent_total{instance="woken"}', values: 0x240 0+100x59 }
      - { series: 'bird_relay_delivery_failures_total{instance="woken",kind="bounced"}', values: 0x240 0+20x59 }
      - { series: 'bird_relay_recipients_sent_total{instance="always"}', values: 0+100x300 }
      - { series: 'bird_relay_delivery_failures_total{instance="always",kind="bounced"}', values: 0+10x300 }
      - { series: 'bird_relay_recipients_sent_total{instance="low"}', values: 0+100x300 }
      - { series: 'bird_relay_delivery_failures_total{instance="low",kind="bounced"}', values: 0x240 0+2x59 }
      - { series: 'bird_relay_recipients_sent_total{instance="small"}', values: 0x250 4x49 }
      - { series: 'bird_relay_delivery_failures_total{instance="small",kind="bounced"}', values: 0x250 3x49 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 280m
        exp_samples:
          - { value: 1, labels: '{alertname="BirdRelayDeliveryFailures",instance="jump"}' }
          - { value: 1, labels: '{alertname="BirdRelayDeliveryFailures",instance="woken"}' }
