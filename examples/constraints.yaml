# Linear constraints, a forbidden combination, and a limit on a result.
parameters:
  solvent:       {choices: [THF, toluene, DMF]}
  temperature:   {range: [40, 140], step: 5, unit: °C}
  concentration: {range: [0.05, 0.3], unit: mol/L}
  loading:       {range: [1.0e-3, 0.1], log: true}
objectives:
  yield: {goal: maximize, unit: "%"}
measurements: [impurity, pressure]    # pressure is only recorded
constraints:
  - temperature + 200 * concentration <= 160
  - impurity <= 2
forbid:
  - {solvent: THF, temperature: {range: [70, 140]}}
instrument: reactor
budget: 20
