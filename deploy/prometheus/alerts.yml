# runbook_url counts from the checkout. Put your copy's web address before it to make it a link.
groups:
  - name: labtide
    rules:
      - alert: LabtideSchedulerDown
        expr: absent(up{job="labtide"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No scheduler is answering."
          runbook_url: docs/monitoring.md#scheduler-down

      - alert: LabtideJournalFailing
        expr: labtide_journal_writable == 0 or increase(labtide_journal_failures_total[10m]) > 2
        labels: {severity: critical}
        annotations:
          summary: "The journal can't be written, so nothing is acknowledged or dispatched."
          runbook_url: docs/monitoring.md#journal-failing

      - alert: LabtideInstrumentSilent
        expr: labtide_instrument_silent == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instrument }} is silent."
          runbook_url: docs/monitoring.md#instrument-silent

      - alert: LabtideInstrumentHeld
        expr: labtide_instrument_held == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instrument }} is held."
          runbook_url: docs/monitoring.md#instrument-held

      - alert: LabtideInstrumentIdleWhileWorkWaits
        expr: labtide_instrument_idle_with_work == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instrument }} is idle while work waits."
          runbook_url: docs/monitoring.md#instrument-idle

      - alert: LabtideExperimentUnknown
        expr: labtide_needs{kind="unknown"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Unknown experiments: {{ $value }}."
          runbook_url: docs/monitoring.md#experiment-unknown

      - alert: LabtideCampaignStalled
        expr: labtide_longest_stall_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "A campaign has stood still for over an hour."
          runbook_url: docs/monitoring.md#campaign-stalled

      - alert: LabtideLlmFallingBack
        expr: >-
          sum(increase(labtide_llm_fallbacks_total[6h])) > 2
          and sum(increase(labtide_llm_fallbacks_total[6h])) > sum(increase(labtide_llm_decisions_total[6h])) / 2
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Most decisions go without the LLM."
          runbook_url: docs/monitoring.md#llm-falling-back
