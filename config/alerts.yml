# Alert rules for Prometheus. List this file under rule_files, and scrape the relay as job "bird-relay".
groups:
  - name: bird-relay
    rules:
      - alert: BirdRelayDown
        expr: up{job="bird-relay"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Check its service and its log. While it is down, it takes and sends no mail.

      # Summed over the causes, so that a change of cause does not start the wait again.
      - alert: BirdRelayDrainPaused
        expr: sum without (cause) (bird_relay_drain_paused{cause!="operator"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot send to Bird"
          description: Mail is kept. `bird-relay status` gives the reason.

      # The alert above covers the account in [api].
      - alert: BirdRelayUpstreamPaused
        expr: >
          sum without (cause) (bird_relay_upstream_paused{upstream!="bird", cause!="operator"}) > 0
          or sum without (cause) (bird_relay_upstream_paused{cause="removed"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot send to the upstream {{ $labels.upstream }}"
          description: Its mail is kept. `bird-relay status` gives the reason.

      - alert: BirdRelayLeftPaused
        expr: >
          bird_relay_drain_paused{cause="operator"} == 1
          or max without (upstream) (bird_relay_upstream_paused{cause="operator"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been paused by its operator for an hour"
          description: "`bird-relay queue resume` lets the mail go."

      - alert: BirdRelayOldMail
        expr: bird_relay_queue_oldest_age_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Mail has waited {{ $value | humanizeDuration }} on {{ $labels.instance }}"
          description: "`bird-relay status` says when it will go, and whether batches would help."

      - alert: BirdRelayFailedMail
        expr: sum without (state) (bird_relay_queue_requests{state=~"failed|parked"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has failed or parked mail"
          description: "`bird-relay queue list --state failed,parked` shows why. Retry or delete it."

      # The day before is the measure, so that a site whose mail always bounces a little hears nothing.
      - alert: BirdRelayDeliveryFailures
        expr: |
          sum without (kind) (increase(bird_relay_delivery_failures_total[1h])) >= 10
          and
          sum without (kind) (increase(bird_relay_delivery_failures_total[1h]))
            > 0.05 * increase(bird_relay_recipients_sent_total[1h])
          unless
          sum without (kind) (increase(bird_relay_delivery_failures_total[1h]))
            / increase(bird_relay_recipients_sent_total[1h])
            <= 3 * sum without (kind) (increase(bird_relay_delivery_failures_total[1d] offset 1h))
            / (increase(bird_relay_recipients_sent_total[1d] offset 1h) > 0)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The share of mail from {{ $labels.instance }} that is not delivered has jumped"
          description: The log has a line for each recipient, and `bird-relay trace` gives the reasons.

      - alert: BirdRelayHistoryFault
        expr: bird_relay_history_fault == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its history, or has lost it"
          description: Mail is not affected, but traces and bounces are. `bird-relay status` says why.

      - alert: BirdRelayQuarantinedMail
        expr: bird_relay_quarantined_requests > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.instance }} has mail that
            {{ with $labels.rule }}the rule "{{ . }}"{{ else }}its operator{{ end }} has quarantined
          description: "`bird-relay queue list --state quarantined` shows it. Release or delete it."

      - alert: BirdRelayRuleDeferring
        expr: increase(bird_relay_rule_deferred_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'The rule "{{ $labels.rule }}" is deferring mail on {{ $labels.instance }}'
          description: "`bird-relay status` says whose. If a program is in a loop, stop it; else raise the limit."

      - alert: BirdRelaySpoolFilling
        expr: >
          (bird_relay_spool_bytes + bird_relay_spool_receipt_bytes) / bird_relay_spool_max_bytes > 0.8
          or bird_relay_spool_messages / bird_relay_spool_max_messages > 0.8
          or bird_relay_spool_free_bytes < 4 * bird_relay_spool_min_free_bytes
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The spool of {{ $labels.instance }} is nearly full"
          description: Free some space, delete mail, or raise the limits under [spool].

      - alert: BirdRelaySpoolFull
        expr: bird_relay_spool_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses new mail for lack of room"
          description: "`bird-relay status` names the limit."

      - alert: BirdRelayPrincipalFull
        expr: bird_relay_spool_full_principals > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses new mail from a sender that has used up its share of the spool"
          description: "`bird-relay status` names the user and the limit."

      - alert: BirdRelayPickup
        expr: >
          bird_relay_pickup_stuck_folders > 0
          or sum without (state) (bird_relay_pickup_files{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has mail in a pickup folder that it cannot take"
          description: "`bird-relay status` names the folder and the cause."

      - alert: BirdRelayLinesDropped
        expr: increase(bird_relay_dropped_lines_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has dropped lines of its {{ $labels.stream }}"
          description: Mail is not affected. See to whatever reads the relay's output, or to the disk that it goes to.

      - alert: BirdRelayRedisDown
        expr: bird_relay_cluster_redis_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis"
          description: Mail flows, but a client that fails over to another relay may cause a duplicate.

      - alert: BirdRelayPeerGone
        expr: bird_relay_cluster_absent_relays > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A peer of {{ $labels.instance }} is gone with mail waiting"
          description: "`bird-relay status` names it. Only that relay can send its mail, so start it again."

      - alert: BirdRelayReloadFailed
        expr: bird_relay_reload_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is running on its old configuration"
          description: A restart may fail. Run `bird-relay check`, then reload.
