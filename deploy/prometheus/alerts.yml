# SPDX-License-Identifier: GPL-2.0-or-later
# Example rules, for a scrape job named egwd.
groups:
  - name: egwd
    rules:
      - alert: EgwdDown
        expr: up{job="egwd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: egwd on {{ $labels.instance }} does not answer. If it is down, no sandbox can connect.
      - alert: EgwdSandboxQuarantined
        expr: egwd_sandbox_quarantined == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sandbox }} is quarantined. See: egwd report {{ $labels.sandbox }}"
      - alert: EgwdNodeCut
        expr: egwd_node_cut == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is cut off. See: egwd report {{ $labels.node }}"
      - alert: EgwdPolicyFaulty
        expr: egwd_policy_faulty == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.sandbox }} is closed by a fault in its policy. See: egwd status"
      - alert: EgwdFinding
        expr: increase(egwd_events_total{event=~"finding|tripwire|hook_failed"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "There was a {{ $labels.event }} event. See: egwd log"
      - alert: EgwdBudgetNearlySpent
        expr: egwd_budget_used / egwd_budget_limit >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sandbox }} has used {{ $value | humanizePercentage }} of {{ $labels.limit }}."
      - alert: EgwdPoolGetsNoCredit
        expr: egwd_pool_cut_off == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The members of {{ $labels.pool }} are about to be throttled. See: egwd status"
      - alert: EgwdManyRefusals
        expr: sum by (instance, sandbox) (rate(egwd_sandbox_refusals_total[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sandbox }} keeps being refused. See: egwd log --sandbox {{ $labels.sandbox }}"
      - alert: EgwdCannotSave
        expr: egwd_store_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: egwd cannot save its state, and budgeted traffic will wait.
      - alert: EgwdRulesChanged
        expr: increase(egwd_anomalies_total{kind="rules_restored"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Another program changed or flushed egwd's rules.
      - alert: EgwdOverloaded
        expr: increase(egwd_anomalies_total{kind=~"queue_drops|conntrack_drops|events_dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} is rising."
      - alert: EgwdConntrackNearlyFull
        expr: egwd_conntrack_entries / egwd_conntrack_entries_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The connection table is nearly full. Raise net.netfilter.nf_conntrack_max.
