# Two objectives, as a Pareto front, with an expert's advice. In a second terminal, connect the simulator:
#   labtide-instrument labtide_instruments.simulators:FlowReactor --set duration=0.5
name: flow-reactor
description: Substitution of 2,4-difluoronitrobenzene with pyrrolidine in ethanol. The ortho product is wanted.
parameters:
  residence_time: {range: [0.5, 2], unit: min}
  equivalents:    {range: [1, 5]}
  concentration:  {range: [0.1, 0.5], unit: mol/L}
  temperature:    {range: [30, 120], step: 5, unit: °C}
objectives:
  space_time_yield: {goal: maximize}
  e_factor:         {goal: minimize, bounds: [0, 100]}
measurements: [yield]
advice:
  - where: {concentration: {range: [0.4, 0.5]}}
    confidence: 0.7
    reason: Solvent is most of the waste.
instrument: flow-reactor
budget: 20
