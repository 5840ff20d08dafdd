# Choices that carry a molecule (this needs the chem extra) or your own numbers, and two objectives with weights.
parameters:
  solvent:
    choices:
      methanol:     {smiles: CO}
      ethanol:      {smiles: CCO}
      acetonitrile: {smiles: "CC#N"}
      toluene:      {smiles: Cc1ccccc1}
  base:
    choices:
      pyridine:      {descriptors: {pKa: 5.2}}
      imidazole:     {descriptors: {pKa: 7.0}}
      triethylamine: {descriptors: {pKa: 10.8}}
  temperature: {range: [20, 60], step: 10, unit: °C}
objectives:
  yield: {goal: maximize, weight: 3, bounds: [0, 100]}
  cost:  {goal: minimize, weight: 1, bounds: [0, 50]}
instrument: reactor
budget: 15
