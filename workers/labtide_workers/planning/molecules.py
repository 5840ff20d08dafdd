"""Numbers that describe a parameter's choices, from the user's descriptors or from SMILES."""

from functools import lru_cache

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.errors import InvalidInput
from labtide_campaign.parameters import Parameter

_MOST_COMPONENTS = 16


def embeddings(name: str, parameter: Parameter) -> list[Array]:
    """Tables of shape (choices, components), scaled so that two choices are on average a distance of 1 apart."""
    choices = parameter.choices or {}
    tables = []
    if molecules := {label: choice.smiles for label, choice in choices.items() if choice.smiles is not None}:
        tables.append([_describe(f"parameters.{name}.choices.{label}", smiles) for label, smiles in molecules.items()])
    if own := [choice.descriptors for choice in choices.values() if choice.descriptors]:
        tables.append([[row[key] for key in sorted(row)] for row in own])
    return [embedded for table in tables if (embedded := _embed(np.array(table, dtype=float))).size]


def _embed(table: Array) -> Array:
    table = table[:, np.isfinite(table).all(axis=0)]
    table = table[:, np.ptp(table, axis=0) > 1e-9 * np.abs(table).max(axis=0)]
    if not table.size:
        return table
    vectors, sizes, _ = np.linalg.svd((table - table.mean(axis=0)) / table.std(axis=0), full_matrices=False)
    components = (vectors * sizes)[:, : min(_MOST_COMPONENTS, int((sizes > 1e-8 * sizes[0]).sum()))]
    return np.asarray(components / np.sqrt(2 * components.var(axis=0, ddof=1).sum()))


@lru_cache(maxsize=10_000)
def _describe(place: str, smiles: str) -> list[float]:
    try:
        from rdkit import Chem, rdBase
        from rdkit.Chem import Descriptors
    except ImportError:
        raise InvalidInput(f"{place}: smiles needs RDKit; install Labtide with its chem extra") from None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
        if molecule is None or not molecule.GetNumAtoms():
            raise InvalidInput(f"{place}: {smiles!r} is not valid SMILES")
        return list(Descriptors.CalcMolDescriptors(molecule, missingVal=np.nan).values())
