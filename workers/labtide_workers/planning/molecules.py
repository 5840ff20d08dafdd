"""Places a parameter's choices in space, so that a result tells about the choices that are like it.

In every table here, two choices are on average a distance of 1 apart.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from labtide_campaign.axis import Array
from labtide_campaign.errors import InvalidInput
from labtide_campaign.parameters import Parameter

UNLISTED = 4
"""Spare rows, for choices that were withdrawn or that only a related campaign used."""
STRUCTURE = 0.8
"""The share of two molecules' distance that their fingerprints decide. The rest keeps near twins apart."""
_MOST_COMPONENTS = 16


def embeddings(name: str, parameter: Parameter) -> list[Array]:
    """One table for the choices themselves, and one for the user's descriptors: (choices + UNLISTED, components)."""
    if not (choices := parameter.choices):
        return []
    products = np.eye(len(choices) + UNLISTED)
    if molecules := {label: choice.smiles for label, choice in choices.items() if choice.smiles is not None}:
        alike = products.copy()
        alike[:-UNLISTED, :-UNLISTED] = known = _similarities(name, molecules)
        if (unlike := (1 - known).sum()) > 0:
            products = (1 - STRUCTURE) * products + STRUCTURE * alike * len(known) * (len(known) - 1) / unlike
    tables: list[Any] = [np.linalg.cholesky(products / 2)]
    own = [[row[key] for key in sorted(row)] for choice in choices.values() if (row := choice.descriptors)]
    if own and (components := _principal(np.array(own, dtype=float))).size:
        tables.append(np.pad(components, ((0, UNLISTED), (0, 0))))
    return tables


def _principal(table: Array) -> Array:
    table = table[:, np.ptp(table, axis=0) > 1e-9 * np.abs(table).max(axis=0)]
    if not table.size:
        return table
    vectors, sizes, _ = np.linalg.svd((table - table.mean(axis=0)) / table.std(axis=0), full_matrices=False)
    components = (vectors * sizes)[:, : min(_MOST_COMPONENTS, int((sizes > 1e-8 * sizes[0]).sum()))]
    return np.asarray(components / np.sqrt(2 * components.var(axis=0, ddof=1).sum()))


def _similarities(name: str, molecules: Mapping[str, str]) -> Array:
    """Tanimoto's, of counted Morgan fingerprints of radius 2."""
    try:
        from rdkit import Chem, DataStructs, rdBase
        from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
    except ImportError:
        raise InvalidInput(f"parameters.{name}: smiles needs RDKit; install Labtide with its chem extra") from None
    generator = GetMorganGenerator(radius=2)
    prints: list[Any] = []
    for label, smiles in molecules.items():
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(smiles)
        if molecule is None or not molecule.GetNumAtoms():
            raise InvalidInput(f"parameters.{name}.choices.{label}: {smiles!r} is not valid SMILES")
        prints.append(generator.GetSparseCountFingerprint(molecule))
    return np.array([DataStructs.BulkTanimotoSimilarity(own, prints) for own in prints])
