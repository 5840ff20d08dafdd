# Each sample is made, then measured. A control checks the line, and an operator approves each proposal.
parameters:
  temperature: {range: [40, 120], step: 5, unit: °C}
  minutes:     {range: [5, 60], step: 5}
objectives:
  yield: {goal: maximize, unit: "%"}
workflow:
  - reactor
  - {kind: hplc, parameters: [], settings: {method: fast}, max_waiting: 2}
controls:
  - {parameters: {temperature: 80, minutes: 30}, expect: {yield: [35, 45]}, every: 10}
approval: required
budget: 24
max_running: 4
