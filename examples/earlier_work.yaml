# Start from this reaction's earlier results, some outside today's range, and learn from another substrate's.
# The numbers are made up.
parameters:
  temperature: {range: [50, 80], unit: °C}
  ligand:      {choices: [XPhos, SPhos, PPh3]}
objectives:
  yield: maximize
earlier: data/earlier.csv
related: data/other_substrate.csv
instrument: reactor
budget: 10
