rule_files: [../../deploy/prometheus/alerts.yml]
tests:
- name: SchedulerDown
  interval: 1m
  input_series:
  - {series: 'up{job="labtide",instance="leader"}', values: 1x5 0x15}
  - {series: 'up{job="labtide",instance="standby"}', values: 0x5 1x5 0x9}
  alert_rule_test:
  - eval_time: 3m
    alertname: LabtideSchedulerDown
    exp_alerts: []
  - eval_time: 9m
    alertname: LabtideSchedulerDown
    exp_alerts: []
  - eval_time: 15m
    alertname: LabtideSchedulerDown
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: No scheduler is answering., runbook_url: docs/monitoring.md#scheduler-down}
- name: JournalFailing
  interval: 1m
  input_series:
  - {series: labtide_journal_writable, values: 1x5 0x5}
  - {series: labtide_journal_failures_total, values: 0 1x10}
  alert_rule_test:
  - eval_time: 4m
    alertname: LabtideJournalFailing
    exp_alerts: []
  - eval_time: 8m
    alertname: LabtideJournalFailing
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: 'The journal can''t be written, so nothing is acknowledged or dispatched.', runbook_url: docs/monitoring.md#journal-failing}
- name: JournalFailing
  interval: 1m
  input_series:
  - {series: labtide_journal_writable, values: 1x10}
  - {series: labtide_journal_failures_total, values: 0x4 1+1x5}
  alert_rule_test:
  - eval_time: 5m
    alertname: LabtideJournalFailing
    exp_alerts: []
  - eval_time: 9m
    alertname: LabtideJournalFailing
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations: {summary: 'The journal can''t be written, so nothing is acknowledged or dispatched.', runbook_url: docs/monitoring.md#journal-failing}
- name: InstrumentSilent
  interval: 1m
  input_series:
  - {series: 'labtide_instrument_silent{instrument="r1"}', values: 0x2 1x5}
  - {series: 'labtide_instrument_silent{instrument="r2"}', values: '0x30'}
  alert_rule_test:
  - eval_time: 1m
    alertname: LabtideInstrumentSilent
    exp_alerts: []
  - eval_time: 4m
    alertname: LabtideInstrumentSilent
    exp_alerts:
    - exp_labels: {severity: warning, instrument: r1}
      exp_annotations: {summary: r1 is silent., runbook_url: docs/monitoring.md#instrument-silent}
- name: InstrumentHeld
  interval: 1m
  input_series:
  - {series: 'labtide_instrument_held{instrument="r1"}', values: 0 1x10}
  - {series: 'labtide_instrument_held{instrument="r2"}', values: '0x30'}
  alert_rule_test:
  - eval_time: 3m
    alertname: LabtideInstrumentHeld
    exp_alerts: []
  - eval_time: 8m
    alertname: LabtideInstrumentHeld
    exp_alerts:
    - exp_labels: {severity: warning, instrument: r1}
      exp_annotations: {summary: r1 is held., runbook_url: docs/monitoring.md#instrument-held}
- name: InstrumentIdleWhileWorkWaits
  interval: 1m
  input_series:
  - {series: 'labtide_instrument_idle_with_work{instrument="r1"}', values: 1x5 0 1x20}
  - {series: 'labtide_instrument_idle_with_work{instrument="r2"}', values: '0x30'}
  alert_rule_test:
  - eval_time: 12m
    alertname: LabtideInstrumentIdleWhileWorkWaits
    exp_alerts: []
  - eval_time: 20m
    alertname: LabtideInstrumentIdleWhileWorkWaits
    exp_alerts:
    - exp_labels: {severity: warning, instrument: r1}
      exp_annotations: {summary: r1 is idle while work waits., runbook_url: docs/monitoring.md#instrument-idle}
- name: ExperimentUnknown
  interval: 1m
  input_series:
  - {series: 'labtide_needs{kind="unknown"}', values: 1 1 0 0 2x10}
  - {series: 'labtide_needs{kind="approval"}', values: 1x14}
  alert_rule_test:
  - eval_time: 6m
    alertname: LabtideExperimentUnknown
    exp_alerts: []
  - eval_time: 12m
    alertname: LabtideExperimentUnknown
    exp_alerts:
    - exp_labels: {severity: warning, kind: unknown}
      exp_annotations: {summary: 'Unknown experiments: 2.', runbook_url: docs/monitoring.md#experiment-unknown}
- name: CampaignStalled
  interval: 1m
  input_series:
  - {series: labtide_longest_stall_seconds, values: 0+60x70}
  alert_rule_test:
  - eval_time: 55m
    alertname: LabtideCampaignStalled
    exp_alerts: []
  - eval_time: 65m
    alertname: LabtideCampaignStalled
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: A campaign has stood still for over an hour., runbook_url: docs/monitoring.md#campaign-stalled}
- name: LlmFallingBack
  interval: 1m
  input_series:
  - {series: labtide_llm_decisions_total, values: 0+1x200}
  - {series: 'labtide_llm_fallbacks_total{reason="timeout"}', values: 0x50 1+1x150}
  - {series: 'labtide_llm_fallbacks_total{reason="late"}', values: '0x200'}
  alert_rule_test:
  - eval_time: 90m
    alertname: LabtideLlmFallingBack
    exp_alerts: []
  - eval_time: 150m
    alertname: LabtideLlmFallingBack
    exp_alerts:
    - exp_labels: {severity: info}
      exp_annotations: {summary: Most decisions go without the LLM., runbook_url: docs/monitoring.md#llm-falling-back}
