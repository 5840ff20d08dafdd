# A stepped mixture of at most three ingredients, tuned to a target value, and a reason to stop early.
parameters:
  water:    {range: [0, 1], step: 0.05}
  ethanol:  {range: [0, 1], step: 0.05}
  glycerol: {range: [0, 0.6], step: 0.05}
  glycol:   {range: [0, 1], step: 0.05}
  dmso:     {range: [0, 0.3], step: 0.05}
objectives:
  viscosity: {goal: match, value: 7.4, unit: mPa s}
constraints:
  - water + ethanol + glycerol + glycol + dmso == 1
  - ingredients(water, ethanol, glycerol, glycol, dmso) <= 3
stop:
  target: {viscosity: 0.05}    # close enough
  patience: 15
  deadline: 2099-03-01 18:00
instrument: formulator
budget: 30
