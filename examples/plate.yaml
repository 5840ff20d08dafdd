# Plates of 24 wells that share a temperature. Each set of conditions fills two wells.
parameters:
  temperature: {levels: [25, 30, 37, 42], unit: °C, shared: true}
  pH:          {range: [5.5, 8.5], step: 0.25}
  salt:        {range: [0, 500], step: 10, unit: mM}
  buffer:      {choices: [HEPES, phosphate, Tris]}
objectives:
  activity: {goal: maximize, standard_error: 1.5}
plate_size: 24
replicates: 2
instrument: plate-reader
budget: 60    # the last plate is short
