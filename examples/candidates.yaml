# Choose among listed materials. Each experiment's parameters include the label. The numbers are made up.
parameters:
  pore_size: {range: [3, 30], unit: Å}
  density:   {range: [0.2, 2], unit: g/mL}
label: material
candidates: data/materials.csv
objectives:
  uptake: maximize
instrument: sorption
budget: 8
