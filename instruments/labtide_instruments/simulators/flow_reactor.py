"""2,4-Difluoronitrobenzene (A) and pyrrolidine (B) in an ethanol plug-flow reactor.

The kinetics are those of Hone et al., React. Chem. Eng. 2, 103 (2017), with the constants of the Summit benchmark.
"""

import math
from collections.abc import Sequence

from labtide_campaign.equipment import Input
from labtide_instruments.instrument import Experiment, Fault
from labtide_instruments.simulators.simulator import Simulator

# k at 90 °C in 1/(M s) and the activation energy in kJ/mol: A → ortho, A → para, ortho → bis, para → bis.
_STEPS = ((0.579, 33.3), (0.0270, 35.3), (0.00865, 38.9), (0.0163, 44.8))
_MOLAR_MASSES = (159.09, 71.12, 210.21, 210.21, 261.33)  # A, B, ortho, para, bis
_ETHANOL = 789.0  # g/L
_GAS_CONSTANT = 8.314462e-3  # kJ/(mol K)
_TIME_STEPS = 400


class FlowReactor(Simulator):
    kind = "flow-reactor"
    inputs = {  # noqa: RUF012
        "residence_time": Input("min", 0.5, 2),
        "equivalents": Input("", 1, 5),
        "concentration": Input("mol/L", 0.1, 0.5),
        "temperature": Input("°C", 30, 120),
    }
    outputs = {"yield": "%", "space_time_yield": "kg/m³/h", "e_factor": ""}  # noqa: RUF012

    def measure(self, experiment: Experiment) -> dict[str, float]:
        given = experiment.settings | experiment.parameters
        if missing := self.inputs.keys() - given.keys():
            raise Fault(f"{min(missing)} must be a parameter or a setting")
        return react(**{name: given[name] for name in self.inputs})


def react(residence_time: float, equivalents: float, concentration: float, temperature: float) -> dict[str, float]:
    coldness = 1 / (temperature + 273.15) - 1 / 363.15
    k1, k2, k3, k4 = (k * math.exp(-energy / _GAS_CONSTANT * coldness) for k, energy in _STEPS)

    def rates(amounts: Sequence[float], slopes: Sequence[float], seconds: float) -> tuple[float, ...]:
        a, b, ortho, para, _ = (amount + seconds * slope for amount, slope in zip(amounts, slopes, strict=True))
        r1, r2, r3, r4 = k1 * a * b, k2 * a * b, k3 * ortho * b, k4 * para * b
        return -r1 - r2, -r1 - r2 - r3 - r4, r1 - r3, r2 - r4, r3 + r4

    amounts, step = [concentration, concentration * equivalents, 0.0, 0.0, 0.0], 60 * residence_time / _TIME_STEPS
    for _ in range(_TIME_STEPS):  # Runge-Kutta, since a controller has no SciPy
        first = rates(amounts, amounts, 0)
        second = rates(amounts, first, step / 2)
        third = rates(amounts, second, step / 2)
        stages = zip(amounts, first, second, third, rates(amounts, third, step), strict=True)
        amounts = [amount + step * (p + 2 * q + 2 * r + s) / 6 for amount, p, q, r, s in stages]

    masses = [amount * molar for amount, molar in zip(amounts, _MOLAR_MASSES, strict=True)]
    product = masses[2]
    return {
        "yield": 100 * amounts[2] / concentration,
        "space_time_yield": product / (residence_time / 60),
        "e_factor": (_ETHANOL + sum(masses) - product) / product,
    }
